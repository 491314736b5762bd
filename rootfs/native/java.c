// The Java launcher's access to the kernel and to the process's variables.

#define _GNU_SOURCE
#include "java.h"
#include "watch.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

METHOD(long, call, long number, long a, long b, long c, long d, long e) {
    return system_call(number, a, b, c, d, e, 0);
}

METHOD(void, fillRandomly, char *buffer, long length) {
    while (length > 0) {
        long filled = unseen_getrandom(buffer, (size_t)length, 0);
        if (filled == -EINTR)
            continue;
        // Bytes that are not random must never pass for random ones.
        if (filled <= 0)
            abort();
        buffer += filled;
        length -= filled;
    }
}

METHOD(void, openStatus, int fd) { status_open(fd); }

METHOD(void, trimHeap) { malloc_trim(0); }

METHOD(char *, findVariable, const char *name) { return getenv(name); }

METHOD(void, changeVariable, const char *name, const char *value) {
    if (*value)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

// To close a socket that another thread is blocked on, the JDK first duplicates a dead socket of its
// own over it. A rewind cannot undo that, since a socket has settings that cannot be read back. So
// the JDK gets a pipe, whose reading end is as dead once the other end is closed.
REPLACEMENT int socketpair(int family, int type, int protocol, int ends[2]) {
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) && caller.dli_sname &&
        strstr(caller.dli_sname, "Java_sun_nio_ch_") && strstr(caller.dli_sname, "Dispatcher"))
        return pipe(ends);
    __typeof__(socketpair) *real = dlsym(RTLD_NEXT, "socketpair");
    return real(family, type, protocol, ends);
}
