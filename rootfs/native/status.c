// The agent's status file, which `guest-agent/src/status_file.rs` describes.
//
// The AWS credential variables point into the file. So a rotation reaches them at once, and a
// snapshot holds no key unless init copied it.

#include "watch.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#define SLOT_BYTES 16384
enum slot { UNSEEN_DRAWS, EXPIRATION, KEY_ID, SECRET_KEY, SESSION_TOKEN, SLOTS };

extern char **environ;
int putenv(char *variable);

static char (*slots)[SLOT_BYTES];
// A bit for each slot that was read since the expiration was last read. An SDK reads the expiration
// after the keys, and later reads them all again. Code that copies the whole environment reads the
// expiration first, and so leaves bits set.
static int read_since_expiration;
static int holds_keys;

void status_open(int fd) {
    if (!slots) {
        long address = system_call(SYS_mmap, 0, SLOTS * SLOT_BYTES, PROT_READ, MAP_PRIVATE, fd, 0);
        if (address < 0)
            return;
        system_call(SYS_close, fd, 0, 0, 0, 0, 0);
        slots = (void *)address;
    }
    for (int slot = EXPIRATION; slot < SLOTS; slot++)
        if (*slots[slot])
            putenv(slots[slot]);
}

unsigned status_unseen_draws(void) { return slots ? *(volatile unsigned *)slots[UNSEEN_DRAWS] : 0; }

int status_holds_keys(void) { return holds_keys || read_since_expiration; }

static void note_read(const char *variable) {
    if (variable == slots[SECRET_KEY])
        holds_keys |= read_since_expiration >> SECRET_KEY & 1;
    if (variable == slots[EXPIRATION])
        read_since_expiration = 0;
    for (int slot = KEY_ID; slot < SLOTS; slot++)
        read_since_expiration |= (variable == slots[slot]) << slot;
}

// Replaces libc's `getenv`, to note reads of the credentials.
__attribute__((visibility("default"))) char *getenv(const char *name) {
    for (char **variable = environ; variable && *variable && *name; variable++) {
        size_t same = 0;
        while (name[same] && (*variable)[same] == name[same])
            same++;
        if (!name[same] && (*variable)[same] == '=') {
            if (slots)
                note_read(*variable);
            return *variable + same + 1;
        }
    }
    return NULL;
}
