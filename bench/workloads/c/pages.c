// Writes to `DIRTY_PAGES` of `RESIDENT_MIB`, beside `UNTOUCHED_MIB` that are only mapped.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096 };
static volatile char *resident;
static long dirty_pages;

static char *map(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED) exit(1);
    return start;
}

void init(void) {
    size_t size = atol(getenv("RESIDENT_MIB")) << 20;
    dirty_pages = atol(getenv("DIRTY_PAGES"));
    resident = memset(map(size), 1, size);
    map(atol(getenv("UNTOUCHED_MIB")) << 20);
}

// Every other page, so that no two can be copied as one.
long run(long seed) {
    for (long page = 0; page < dirty_pages; page++) resident[2 * page * PAGE] = seed;
    return seed;
}

// The address of the first page that `run` writes.
long first_page(void) { return (long)resident; }
