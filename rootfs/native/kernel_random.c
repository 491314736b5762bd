// A Node.js addon that has OpenSSL take its randomness straight from the kernel.
//
// OpenSSL's own generators keep their state in the process, so after a rewind or in
// a clone they would repeat keys and nonces, and Node.js offers no way to reseed
// them. It is built without libc, and so runs whichever libc the build host has.

// OpenSSL's RAND_METHOD.
struct method {
    int (*seed)(const void *, int);
    int (*bytes)(unsigned char *, int);
    void (*cleanup)(void);
    int (*add)(const void *, int, double);
    int (*pseudo_random_bytes)(unsigned char *, int);
    int (*status)(void);
};

// The process has both already.
int RAND_set_rand_method(const struct method *method);
long getrandom(void *buffer, unsigned long length, unsigned flags);

static int fill(unsigned char *buffer, int length) {
    while (length > 0) {
        // A signal can cut a large request short, but never to nothing.
        long filled = getrandom(buffer, (unsigned long)length, 0);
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

void *napi_register_module_v1(void *environment, void *exports) {
    (void)environment;
    if (!RAND_set_rand_method(&from_kernel))
        __builtin_trap();
    return exports;
}
