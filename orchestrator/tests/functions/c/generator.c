// A generator that is linked into a library, as in a wheel, and that no launcher knows.

#include <fcntl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

static unsigned long state;

long seed_from_libc(void) { return getrandom(&state, sizeof state, 0); }

long seed_from_the_device(void) {
    int device = open("/dev/urandom", O_RDONLY);
    return read(device, &state, sizeof state) + close(device);
}

long seed_by_system_call(void) {
    long result = SYS_getrandom;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(&state), "S"(sizeof state), "d"(0)
                     : "rcx", "r11", "memory");
    return result;
}

int next(void) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (int)(state >> 32);
}
