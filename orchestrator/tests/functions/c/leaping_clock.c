// A preloaded library that moves every clock a day ahead when an event says so.
//
// No kernel lets a running process's monotonic clock jump.
#define _GNU_SOURCE
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const char CUE[] = "a day later";
static time_t leap;

ssize_t read(int fd, void *buffer, size_t size) {
    ssize_t count = syscall(SYS_read, fd, buffer, size);
    if (count > 0 && memmem(buffer, count, CUE, strlen(CUE)))
        leap = 24 * 60 * 60;
    return count;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (syscall(SYS_clock_gettime, clock, now) < 0)
        return -1;
    now->tv_sec += leap;
    return 0;
}
