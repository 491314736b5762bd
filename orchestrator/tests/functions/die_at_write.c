// Preloaded into a daemon, this kills it at the journal write whose number is in DIE_AT: before
// any of it is written if the number is negative, and else once it is synced.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic int synced;
static int die_at;

__attribute__((constructor)) static void prepare(void) {
    die_at = atoi(getenv("DIE_AT"));
    unsetenv("LD_PRELOAD");
}

static int is_journal(int fd) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/executions.db-wal");
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    if (synced + 1 == -die_at && is_journal(fd)) raise(SIGKILL);
    return syscall(SYS_pwrite64, fd, bytes, count, offset);
}

int fdatasync(int fd) {
    int result = syscall(SYS_fdatasync, fd);
    if (is_journal(fd) && ++synced == die_at) raise(SIGKILL);
    return result;
}

int fsync(int fd) {
    return is_journal(fd) ? fdatasync(fd) : syscall(SYS_fsync, fd);
}
