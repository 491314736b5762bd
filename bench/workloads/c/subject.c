// Runs the workload of `pages.c` for each byte of input, with no daemon or agent.
// Before the first and after each, it writes out where the pages are.
#include <unistd.h>

void init(void);
long run(long seed), first_page(void);

int main(void) {
    init();
    long address = first_page();
    for (char seed; write(1, &address, sizeof address) > 0 && read(0, &seed, 1) > 0;) run(seed);
}
