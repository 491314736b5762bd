// A Node.js add-on that seeds a generator of its own through the interpreter, as it is loaded.

int RAND_bytes(unsigned char *, int);
int uv_random(void *, void *, void *, unsigned long, unsigned, void *);
int napi_create_double(void *, double, void **);

void *napi_register_module_v1(void *environment, void *exports) {
    unsigned long seed = 0;
#ifdef FROM_OPENSSL
    RAND_bytes((unsigned char *)&seed, 6);
#else
    uv_random(0, 0, &seed, 6, 0, 0);
#endif
    napi_create_double(environment, (double)seed, &exports);
    return exports;
}
