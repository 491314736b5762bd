// The library as a Node.js addon.
//
// Loading it has OpenSSL take its randomness straight from the kernel. OpenSSL's own generators
// would repeat keys and nonces after a rewind or in a clone, and may be linked into the
// interpreter itself, where nothing can reseed them. The symbols are weak, as Python loads the
// same file.

#include "watch.h"

#define WEAK __attribute__((weak, visibility("default")))
#define AUTO_LENGTH ((size_t)-1)

// OpenSSL's RAND_METHOD.
struct method {
    int (*seed)(const void *, int);
    int (*bytes)(unsigned char *, int);
    void (*cleanup)(void);
    int (*add)(const void *, int, double);
    int (*pseudo_random_bytes)(unsigned char *, int);
    int (*status)(void);
};

typedef void *(*callback)(void *environment, void *call);

WEAK int RAND_set_rand_method(const struct method *method);
WEAK int napi_create_function(void *, const char *, size_t, callback, void *, void **);
WEAK int napi_set_named_property(void *, void *, const char *, void *);
WEAK int napi_get_cb_info(void *, void *, size_t *, void **, void **, void **);
WEAK int napi_get_value_int32(void *, void *, int *);
WEAK int napi_create_uint32(void *, unsigned, void **);
WEAK int napi_create_string_latin1(void *, const char *, size_t, void **);

// Only glibc has this function.
WEAK int malloc_trim(size_t kept_bytes);

static int fill(unsigned char *buffer, int length) {
    watch_note_draw_for_addon((size_t)length);
    while (length > 0) {
        // A signal can cut a large request short, but never to nothing.
        long filled = unseen_getrandom(buffer, (size_t)length, 0);
        if (filled <= 0)
            return 0;
        buffer += filled;
        length -= (int)filled;
    }
    return 1;
}

static int is_seeded(void) { return 1; }

static const struct method from_kernel = {
    .bytes = fill,
    .pseudo_random_bytes = fill,
    .status = is_seeded,
};

static int first_argument(void *environment, void *call) {
    size_t count = 1;
    void *value;
    int number = -1;
    napi_get_cb_info(environment, call, &count, &value, NULL, NULL);
    napi_get_value_int32(environment, value, &number);
    return number;
}

static void *number(void *environment, unsigned value) {
    void *made = NULL;
    napi_create_uint32(environment, value, &made);
    return made;
}

#define FUNCTION(name) \
    static void *name(__attribute__((unused)) void *environment, __attribute__((unused)) void *call)

FUNCTION(set_mode) {
    watch_set_mode(first_argument(environment, call));
    return NULL;
}

FUNCTION(reseed) {
    watch_reseed();
    return NULL;
}

FUNCTION(trim_heap) {
    if (malloc_trim)
        malloc_trim(0);
    return NULL;
}

FUNCTION(open_status) {
    status_open(first_argument(environment, call));
    return NULL;
}

FUNCTION(take_notes) {
    void *text = NULL;
    napi_create_string_latin1(environment, watch_take_notes(), AUTO_LENGTH, &text);
    return text;
}

FUNCTION(unseen_draws) { return number(environment, status_unseen_draws()); }

FUNCTION(holds_keys) { return number(environment, status_holds_keys()); }

static const struct {
    const char *name;
    callback function;
} functions[] = {
    {"setMode", set_mode},     {"reseed", reseed},            {"openStatus", open_status},
    {"takeNotes", take_notes}, {"unseenDraws", unseen_draws}, {"holdsKeys", holds_keys},
    {"trimHeap", trim_heap},
};

__attribute__((visibility("default"))) void *napi_register_module_v1(void *environment, void *exports) {
    if (!RAND_set_rand_method || !RAND_set_rand_method(&from_kernel))
        __builtin_trap();
    for (size_t index = 0; index < sizeof functions / sizeof *functions; index++) {
        void *made;
        napi_create_function(environment, NULL, 0, functions[index].function, NULL, &made);
        napi_set_named_property(environment, exports, functions[index].name, made);
    }
    return exports;
}
