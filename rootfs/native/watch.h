// The interface of the launchers' native library, for its Python and Node.js bindings. Java's
// library has only the status file and the system calls.
//
// The library is preloaded into the interpreter, so that it intercepts native code's calls to libc.
// It is built without libc, and so runs with whichever libc the function's image has.

#pragma once

#include <stddef.h>

#pragma GCC visibility push(hidden)

enum watch_mode {
    // Draws of entropy and new sockets are noted for the launcher.
    WATCH_NOTING,
    // The launcher has made its report, so a draw is left for the agent to see.
    WATCH_EXPOSING,
    // Init is over.
    WATCH_OFF,
};

void watch_set_mode(enum watch_mode mode);

// While `is_ignored` is set, the calling thread's draws and sockets are not noted.
void watch_ignore_thread(int is_ignored);

// Called after each note, on any thread and perhaps with its locks held.
extern void (*watch_on_note)(void);

// Gives the notes since the last call, as lines of "KIND THREAD NUMBER NUMBER TEXT":
//   draw LENGTH FLAGS LIBRARY, openssl 0 0 LIBRARY, socket FD INODE -, connect FD PORT ADDRESS,
//   and overflow 0 0 - if any were lost. The text is valid until the next call.
const char *watch_take_notes(void);

// Notes a draw if a Node.js add-on is on the stack, and returns whether one is.
int watch_note_draw_for_addon(size_t length);

// Makes every copy of OpenSSL reseed itself at its next use.
void watch_reseed(void);

// The `getrandom` system call, unseen by the agent. Returns a length or a negated errno.
long unseen_getrandom(void *buffer, size_t length, unsigned flags);

// Maps the agent's status file unless that is done, and points the AWS credential variables into it.
void status_open(int fd);

// How many draws the agent has seen that did not pass through this library.
unsigned status_unseen_draws(void);

// Whether some code has read the secret key, and will not read it again when it expires.
int status_holds_keys(void);

long system_call(long number, long a, long b, long c, long d, long e, long f);

#pragma GCC visibility pop
