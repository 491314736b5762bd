// Shifts `System.nanoTime`, and ends the JVM's timed waits early.
//
// Every sleep, park and wait of a Java thread is a `pthread_cond_timedwait`. The deadlines that the
// JVM gives it come from the true clock, since only the function behind `nanoTime` sees the shift.

#define _GNU_SOURCE
#include "java.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define NANOS_PER_SECOND 1000000000L
// Lambda's limit on threads.
#define MAX_WAITS 1024
// A later deadline is one of the wall clock, as no machine has been up for 30 years.
#define WALL_CLOCK_SECONDS 1000000000L

struct wait {
    // Zero while the slot is free.
    int thread;
    pthread_cond_t *condition;
    pthread_mutex_t *mutex;
    // Points at the waiter's own deadline, which the agent moves when it resumes a checkpoint.
    const struct timespec *deadline;
    long skipped_before;
    int is_ended;
};

static struct wait waits[MAX_WAITS];
// Keeps a waiter from returning while another thread uses its slot.
static pthread_mutex_t waits_lock = PTHREAD_MUTEX_INITIALIZER;

static _Atomic long skipped, hidden, held_at;
static void *_Atomic nano_time_caller;
static THREAD_LOCAL int is_finding;
static THREAD_LOCAL long last_reading;

static int true_clock(clockid_t clock, struct timespec *time) {
    static __typeof__(clock_gettime) *_Atomic real;
    if (!real)
        real = dlsym(RTLD_NEXT, "clock_gettime");
    return real(clock, time);
}

static long true_nanos(clockid_t clock) {
    struct timespec now;
    true_clock(clock, &now);
    return now.tv_sec * NANOS_PER_SECOND + now.tv_nsec;
}

REPLACEMENT int clock_gettime(clockid_t clock, struct timespec *time) {
    void *caller = __builtin_return_address(0);
    if (is_finding && clock == CLOCK_MONOTONIC) {
        nano_time_caller = caller;
        is_finding = 0;
    }
    if (caller != nano_time_caller)
        return true_clock(clock, time);
    long held = held_at, nanos = held ? held : true_nanos(clock) + skipped - hidden;
    last_reading = nanos;
    *time = (struct timespec){nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND};
    return 0;
}

METHOD(long, monotonicNanos) { return true_nanos(CLOCK_MONOTONIC); }

METHOD(void, findNanoTime) { is_finding = 1; }

METHOD(long, lastNanoTime) { return last_reading; }

METHOD(void, holdNanoTime) { held_at = true_nanos(CLOCK_MONOTONIC) + skipped - hidden; }

METHOD(void, releaseNanoTime) {
    if (held_at)
        hidden = true_nanos(CLOCK_MONOTONIC) + skipped - held_at;
    held_at = 0;
}

METHOD(void, catchUpNanoTime) { hidden = 0; }

METHOD(void, skipTime, long nanos) { skipped += nanos; }

// Without a version, this library would get libc's oldest, whose conditions have another layout.
static void *condition_function(const char *name) { return dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2"); }

// Call it with `waits_lock` held. Thread 0 finds a free slot.
static struct wait *wait_of(int thread) {
    for (struct wait *wait = waits; wait < waits + MAX_WAITS; wait++)
        if (wait->thread == thread)
            return wait;
    return NULL;
}

REPLACEMENT int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                       const struct timespec *deadline) {
    static __typeof__(pthread_cond_timedwait) *_Atomic real;
    static THREAD_LOCAL int thread;
    if (!real)
        real = condition_function("pthread_cond_timedwait");
    if (!thread)
        thread = gettid();

    pthread_mutex_lock(&waits_lock);
    struct wait *wait = wait_of(0);
    if (wait)
        *wait = (struct wait){thread, condition, mutex, deadline, skipped, 0};
    pthread_mutex_unlock(&waits_lock);

    int result = real(condition, mutex, deadline);
    if (wait) {
        pthread_mutex_lock(&waits_lock);
        result = wait->is_ended ? ETIMEDOUT : result;
        wait->thread = 0;
        pthread_mutex_unlock(&waits_lock);
    }
    return result;
}

METHOD(long, timeLeft, int thread) {
    long left = LONG_MAX;
    pthread_mutex_lock(&waits_lock);
    const struct wait *wait = wait_of(thread);
    if (wait && wait->deadline->tv_sec < WALL_CLOCK_SECONDS) {
        long end = wait->deadline->tv_sec * NANOS_PER_SECOND + wait->deadline->tv_nsec;
        left = end - true_nanos(CLOCK_MONOTONIC) - (skipped - wait->skipped_before);
    }
    pthread_mutex_unlock(&waits_lock);
    return left;
}

METHOD(void, endWait, int thread) {
    __typeof__(pthread_cond_broadcast) *broadcast = condition_function("pthread_cond_broadcast");
    pthread_mutex_lock(&waits_lock);
    struct wait *wait = wait_of(thread);
    // A waiter that holds its mutex is not asleep, and may be waiting for `waits_lock`.
    if (wait && pthread_mutex_trylock(wait->mutex) == 0) {
        wait->is_ended = 1;
        broadcast(wait->condition);
        pthread_mutex_unlock(wait->mutex);
    }
    pthread_mutex_unlock(&waits_lock);
}
