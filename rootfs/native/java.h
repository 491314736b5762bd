// The Java launcher's native library, which is preloaded into the JVM.
//
// Its methods take and return only numbers, so it needs none of the JDK's headers.

#pragma once

// Begins the definition of a native method of `fcfaas.launcher.Native`.
#define METHOD(type, name, ...)                                                     \
    __attribute__((visibility("default"))) type Java_fcfaas_launcher_Native_##name( \
        __attribute__((unused)) void *environment, __attribute__((unused)) void *owner, ##__VA_ARGS__)

// Marks a function that replaces libc's.
#define REPLACEMENT __attribute__((visibility("default")))
