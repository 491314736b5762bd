// Sees which library draws entropy or opens a connection during init.
//
// A draw that bypasses these functions is seen by the agent's seccomp filter instead, which knows
// less about it. So a gap here only makes a function share less of its init, and is never unsafe.

#define _GNU_SOURCE
#include "watch.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unwind.h>

#define NOTES_BYTES 16384
#define MAX_LINE_BYTES 512
#define MAX_OPENSSL_COPIES 64

struct library {
    size_t start, end;
    const char *path;
};

__attribute__((weak)) void PyModule_Create2(void), napi_create_function(void);
__attribute__((weak)) FILE *_IO_fopen(const char *, const char *);
#pragma weak dlsym
#pragma weak _Unwind_Backtrace
#pragma weak _Unwind_GetIP

void (*watch_on_note)(void);
static long interpreter_pid;
static enum watch_mode mode = WATCH_NOTING;
static __thread int is_ignored __attribute__((tls_model("initial-exec")));

static char notes[2][NOTES_BYTES];
static size_t current, used, last_line;
static int has_overflowed;
static char is_locked;

static struct library openssl_copies[MAX_OPENSSL_COPIES];
static int openssl_count;
static int reseeds;

static long with_errno(long result) {
    if (result >= 0 || result < -4095)
        return result;
    errno = (int)-result;
    return -1;
}

// Gives up after a while, because a signal handler or a forked child could otherwise wait for ever.
static int lock(void) {
    for (int tries = 0; tries < 1000; tries++) {
        if (!__atomic_test_and_set(&is_locked, __ATOMIC_ACQUIRE))
            return 1;
        system_call(SYS_sched_yield, 0, 0, 0, 0, 0, 0);
    }
    has_overflowed = 1;
    return 0;
}

static void unlock(void) { __atomic_clear(&is_locked, __ATOMIC_RELEASE); }

static char *put_text(char *at, const char *text, size_t most) {
    for (; *text && most; text++, most--)
        *at++ = *text >= ' ' && *text <= '~' ? *text : '?';
    return at;
}

static char *put_number(char *at, unsigned long number) {
    if (number >= 10)
        at = put_number(at, number / 10);
    *at = (char)('0' + number % 10);
    return at + 1;
}

// Records the interpreter's process id. Wrapper scripts and forks load this library too, but take
// no notes.
__attribute__((constructor)) static void find_interpreter(void) {
    if (PyModule_Create2 || napi_create_function)
        interpreter_pid = system_call(SYS_getpid, 0, 0, 0, 0, 0, 0);
}

static int is_noting(void) {
    if (mode != WATCH_NOTING || is_ignored)
        return 0;
    return system_call(SYS_getpid, 0, 0, 0, 0, 0, 0) == interpreter_pid;
}

static void note(const char *kind, unsigned long first, unsigned long second, const char *text) {
    if (!lock())
        return;
    char *buffer = notes[current], *start = buffer + used;
    if (used + 2 * MAX_LINE_BYTES > NOTES_BYTES) {
        has_overflowed = 1;
    } else {
        unsigned long numbers[] = {system_call(SYS_gettid, 0, 0, 0, 0, 0, 0), first, second};
        char *at = put_text(start, kind, 16);
        for (int index = 0; index < 3; index++) {
            *at++ = ' ';
            at = put_number(at, numbers[index]);
        }
        *at++ = ' ';
        at = put_text(at, *text ? text : "-", MAX_LINE_BYTES - 128);
        *at++ = '\n';
        // Drop a line that repeats the last one, or a loop of draws would soon fill the buffer.
        size_t length = at - start, same = 0;
        while (length == used - last_line && same < length && start[same] == buffer[last_line + same])
            same++;
        if (same < length) {
            last_line = used;
            used += length;
        }
    }
    unlock();
    if (watch_on_note)
        watch_on_note();
}

const char *watch_take_notes(void) {
    if (!lock())
        return "overflow 0 0 0 -\n";
    char *taken = notes[current], *end = taken + used;
    if (has_overflowed) {
        end = put_text(end, "overflow 0 0 0 -", 16);
        *end++ = '\n';
    }
    *end = '\0';
    current ^= used > 0 || has_overflowed;
    used = last_line = has_overflowed = 0;
    unlock();
    return taken;
}

void watch_set_mode(enum watch_mode new_mode) { mode = new_mode; }

void watch_ignore_thread(int value) { is_ignored = value; }

void watch_reseed(void) { reseeds++; }

static int find_segment(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct library *found = data;
    for (int index = 0; index < object->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[index];
        size_t start = object->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && found->start - start < segment->p_memsz) {
            *found = (struct library){start, start + segment->p_memsz, object->dlpi_name};
            return 1;
        }
    }
    return 0;
}

// Finds the library that contains `address`. The path is empty for the interpreter itself.
static struct library library_at(void *address) {
    struct library found = {(size_t)address, (size_t)address, "generated code"};
    dl_iterate_phdr(find_segment, &found);
    return found;
}

static int contains(const char *text, const char *part) {
    for (; *text; text++) {
        size_t same = 0;
        while (part[same] && text[same] == part[same])
            same++;
        if (!part[same])
            return 1;
    }
    return 0;
}

static _Unwind_Reason_Code find_addon(struct _Unwind_Context *frame, void *found) {
    const char *path = library_at((void *)_Unwind_GetIP(frame)).path, *end = path;
    while (*end)
        end++;
    if (end - path < 5 || !contains(end - 5, ".node"))
        return _URC_NO_REASON;
    *(const char **)found = path;
    return _URC_END_OF_STACK;
}

int watch_note_draw_for_addon(size_t length) {
    const char *addon = NULL;
    if (napi_create_function && _Unwind_Backtrace && is_noting())
        _Unwind_Backtrace(find_addon, &addon);
    if (addon)
        note("draw", length, 0, addon);
    return addon != NULL;
}

static long draw(void *buffer, size_t length, unsigned flags, void *caller) {
    if (is_noting()) {
        const char *library = library_at(caller).path;
        // Node.js's own draws count as harmless, so a draw made for an add-on is attributed to the
        // add-on.
        if (contains(library, ".node") || !watch_note_draw_for_addon(length))
            note("draw", length, flags, library);
    } else if (mode != WATCH_OFF && !is_ignored) {
        return system_call(SYS_getrandom, (long)buffer, (long)length, flags, 0, 0, 0);
    }
    return unseen_getrandom(buffer, length, flags);
}

static int fill(char *buffer, size_t length, void *caller) {
    while (length > 0) {
        long filled = caller ? draw(buffer, length, 0, caller) : unseen_getrandom(buffer, length, 0);
        if (filled == -EINTR)
            continue;
        if (filled < 0)
            return (int)with_errno(filled);
        buffer += filled;
        length -= filled;
    }
    return 0;
}

static const struct library *openssl_at(void *address) {
    int count = __atomic_load_n(&openssl_count, __ATOMIC_ACQUIRE);
    for (const struct library *copy = openssl_copies; copy < openssl_copies + count; copy++)
        if ((size_t)address >= copy->start && (size_t)address < copy->end)
            return copy;
    return NULL;
}

// Registers a copy of OpenSSL. It will be told a false process id, so only known libraries qualify.
static const struct library *recognise_openssl(void *address) {
    if (openssl_at(address))
        return openssl_at(address);
    struct library found = library_at(address);
    int is_openssl = contains(found.path, "/libcrypto") ||
                     contains(found.path, "/cryptography/hazmat/bindings/");
    if (is_openssl && lock()) {
        if (openssl_count < MAX_OPENSSL_COPIES) {
            openssl_copies[openssl_count] = found;
            __atomic_add_fetch(&openssl_count, 1, __ATOMIC_RELEASE);
        } else {
            // This copy would never be reseeded, so init must not be shared.
            has_overflowed = 1;
        }
        unlock();
    }
    return openssl_at(address);
}

static ssize_t read_unseen(void *cookie, char *buffer, size_t length) {
    (void)cookie;
    return with_errno(unseen_getrandom(buffer, length, 0));
}

// Node.js's resolver seeds its query ids from /dev/urandom whenever `dns` is loaded. Hide that
// draw.
static FILE *open_stream(const char *path, const char *how, void *caller) {
    if (napi_create_function && path && contains(path, "/dev/urandom")) {
        const char *library = library_at(caller).path;
        if (!*library || contains(library, "/libnode.") || contains(library, "/libcares."))
            return fopencookie(NULL, how, (cookie_io_functions_t){.read = read_unseen});
    }
    // An old glibc may have no `dlsym` loaded, and musl has no second name for `fopen`.
    __typeof__(fopen) *real = _IO_fopen ? _IO_fopen : (__typeof__(real))dlsym(RTLD_NEXT, "fopen");
    return real(path, how);
}

// The functions below replace libc's.
#pragma GCC visibility push(default)

long getrandom(void *buffer, size_t length, unsigned flags) {
    return with_errno(draw(buffer, length, flags, __builtin_return_address(0)));
}

// OpenSSL seeds its generators through this function.
int getentropy(void *buffer, size_t length) {
    if (length > 256)
        return (int)with_errno(-EIO);
    void *caller = __builtin_return_address(0);
    const struct library *openssl = recognise_openssl(caller);
    if (openssl && is_noting())
        note("openssl", 0, 0, openssl->path);
    return fill(buffer, length, openssl ? NULL : caller);
}

// OpenSSL checks the process id before each use of a generator, and reseeds if the id has changed.
int getpid(void) {
    int pid = (int)system_call(SYS_getpid, 0, 0, 0, 0, 0, 0);
    const struct library *openssl = openssl_at(__builtin_return_address(0));
    if (openssl && is_noting())
        note("openssl", 0, 0, openssl->path);
    return openssl ? pid + reseeds : pid;
}

void arc4random_buf(void *buffer, size_t length) {
    if (fill(buffer, length, __builtin_return_address(0)) != 0)
        __builtin_trap();
}

FILE *fopen(const char *path, const char *how) {
    return open_stream(path, how, __builtin_return_address(0));
}

FILE *fopen64(const char *path, const char *how) {
    return open_stream(path, how, __builtin_return_address(0));
}

// Code that was built for an old libc calls `getrandom` through this function.
long syscall(long number, ...) {
    long a[6];
    va_list arguments;
    va_start(arguments, number);
    for (int index = 0; index < 6; index++)
        a[index] = va_arg(arguments, long);
    va_end(arguments);
    if (number == SYS_getrandom)
        return with_errno(draw((void *)a[0], a[1], a[2], __builtin_return_address(0)));
    return with_errno(system_call(number, a[0], a[1], a[2], a[3], a[4], a[5]));
}

int socket(int family, int type, int protocol) {
    long fd = system_call(SYS_socket, family, type, protocol, 0, 0, 0);
    int is_tcp = (family == AF_INET || family == AF_INET6) && (type & 0xf) == SOCK_STREAM;
    struct stat status;
    if (fd >= 0 && is_tcp && is_noting() && !system_call(SYS_fstat, fd, (long)&status, 0, 0, 0, 0))
        note("socket", fd, status.st_ino, "");
    return (int)with_errno(fd);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length) {
    const struct sockaddr_in *peer = address.__sockaddr_in__;
    long result = system_call(SYS_connect, fd, (long)peer, length, 0, 0, 0);
    int type = 0, size = sizeof type;
    if ((result == 0 || result == -EINPROGRESS) && is_noting() && peer->sin_family == AF_INET)
        system_call(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, (long)&type, (long)&size, 0);
    if (type == SOCK_STREAM) {
        char text[16], *at = text;
        for (int index = 0; index < 4; index++) {
            at = put_number(at, ((const unsigned char *)&peer->sin_addr)[index]);
            *at++ = index < 3 ? '.' : '\0';
        }
        note("connect", fd, __builtin_bswap16(peer->sin_port), text);
    }
    return (int)with_errno(result);
}

#pragma GCC visibility pop
