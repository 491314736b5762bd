// System calls that do not pass through libc.

#include "watch.h"

#include <sys/syscall.h>

// Passed as the unused fourth argument of `getrandom`, this lets the call through the agent's
// filter.
#define UNSEEN 0x6663666161732121L

long system_call(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    // The register is cleared, or `UNSEEN` could linger in it for another caller's draw.
    __asm__ volatile("syscall\n\txor %%r10d, %%r10d"
                     : "+a"(number), "+r"(r10)
                     : "D"(a), "S"(b), "d"(c), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory", "cc");
    return number;
}

long unseen_getrandom(void *buffer, size_t length, unsigned flags) {
    return system_call(SYS_getrandom, (long)buffer, (long)length, flags, UNSEEN, 0, 0);
}
