// Fills the holes in Python's heap, so that a request's new objects lie side by side.
//
// Init leaves free blocks all over Python's heap. A request that filled those would write a page
// for every few objects, and each would have to be rewound.

#include "python.h"
#include "watch.h"

// The sizes in CPython's allocator, from 3.10 on. With another allocator, this only wastes some
// memory.
#define POOL_BYTES 16384
#define POOL_HEADER_BYTES 48
#define SIZE_STEP 16
#define MAX_BLOCK_BYTES 512
#define MAX_PLUGGED_BYTES (8 << 20)

// A pool starts with the count of its blocks that are in use.
static int is_alone_in_its_pool(char *block) {
    int is_first = (size_t)block % POOL_BYTES == POOL_HEADER_BYTES;
    return is_first && *(unsigned *)(block - POOL_HEADER_BYTES) == 1;
}

FUNCTION(python_plug_holes) {
    long left = MAX_PLUGGED_BYTES;
    for (size_t size = SIZE_STEP; size <= MAX_BLOCK_BYTES; size += SIZE_STEP) {
        char *block;
        // Zeroed, as a hole's old contents would only make the snapshot larger.
        do
            block = PyObject_Calloc(1, size);
        while (block && !is_alone_in_its_pool(block) && (left -= size) > 0);
    }
    return Py_BuildValue("");
}
