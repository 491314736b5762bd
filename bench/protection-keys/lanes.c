// Two lanes with keyed heaps and stacks in a stock CPython. run.py preloads this, so that it serves
// every allocation of the process, and imports it as the module `lanes`.

#include <Python.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#if PY_MINOR_VERSION < 13
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#endif
#define PAGE 4096
#define DENY PKEY_DISABLE_ACCESS
#define RW (PROT_READ | PROT_WRITE)
#define HEAP_BYTES (1ul << 30)
#define STACK_BYTES (8ul << 20)
#define FUNCTION(name) static PyObject *py_##name(PyObject *module, PyObject *argument)

// The bits of a design, as in run.py.
enum { INTERPRETERS = 1, KEY_OBJECTS = 2, KEY_MALLOC = 4, KEY_RAW = 8 };
typedef struct { size_t bytes; unsigned order, offset; } Header;

// Heap 0 is shared. Lanes 1 and 2 have the heap and the key of their number.
static char *heaps, *published;
static struct { size_t used; void *free[32]; pthread_mutex_t lock; } state[3];
static struct dl_find_object libc, loader;
static int design;
static sem_t turns[3];
static __thread long self;

// By the register, which a lane's own threads inherit. Whoever has every right is in no lane.
static int lane(void) { return !design ? 0 : pkey_get(2) ? 1 : pkey_get(1) ? 2 : 0; }
static int owner(void *block) { return ((char *)block - heaps) / HEAP_BYTES; }
static Header *header(void *block) { return (Header *)block - 1; }

static void *allocate(int heap, size_t bytes, size_t alignment) {
    if (!heaps)
        heaps = mmap(0, 3 * HEAP_BYTES, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    alignment = Py_MAX(alignment, sizeof(Header));
    unsigned order = 64 - __builtin_clzl((bytes + alignment - 1) | 31);
    pthread_mutex_lock(&state[heap].lock);
    char *start = state[heap].free[order];
    if (start)
        state[heap].free[order] = *(void **)start;
    else if ((state[heap].used += 1ul << order) <= HEAP_BYTES)
        start = heaps + heap * HEAP_BYTES + state[heap].used - (1ul << order);
    else
        abort();
    pthread_mutex_unlock(&state[heap].lock);
    char *block = (char *)((size_t)(start + alignment) & -alignment);
    *header(block) = (Header){bytes, order, block - start};
    return block;
}

// To give keys their best chance, it wipes the block, and leaks another lane's rather than fault.
void free(void *block) {
    if (!block || (owner(block) && lane() && owner(block) != lane()))
        return;
    Header old = *header(block);
    void **start = (void **)((char *)block - old.offset);
    explicit_bzero(block, old.bytes);
    pthread_mutex_lock(&state[owner(block)].lock);
    *start = state[owner(block)].free[old.order];
    state[owner(block)].free[old.order] = start;
    pthread_mutex_unlock(&state[owner(block)].lock);
}

// A block stays in its heap, so that a shared table stays shared when a lane makes it grow.
static void *resize(int heap, void *old, size_t bytes) {
    void *block = allocate(old ? owner(old) : heap, bytes, 0);
    if (old)
        memcpy(block, old, Py_MIN(bytes, header(old)->bytes));
    free(old);
    return block;
}

// CPython enters the main interpreter to make some things that all share, so those get no key.
static int heap_for(long bit) {
    PyThreadState *thread = design & INTERPRETERS ? PyThreadState_GetUnchecked() : 0;
    return design & bit && !(thread && thread->interp == PyInterpreterState_Main()) ? lane() : 0;
}

static int is_in(struct dl_find_object *library, void *address) {
    return address >= library->dlfo_map_start && address < library->dlfo_map_end;
}

// What libc and the loader allocate for themselves is process-wide, so it gets no key.
#define CALLER __builtin_return_address(0)
#define HEAP (is_in(&libc, CALLER) || is_in(&loader, CALLER) ? 0 : heap_for(KEY_MALLOC))
void *malloc(size_t bytes) { return allocate(HEAP, bytes, 0); }
void *calloc(size_t n, size_t size) { return memset(allocate(HEAP, n * size, 0), 0, n * size); }
void *realloc(void *old, size_t bytes) { return resize(HEAP, old, bytes); }
void *aligned_alloc(size_t to, size_t bytes) { return allocate(HEAP, bytes, to); }
void *memalign(size_t to, size_t bytes) { return allocate(HEAP, bytes, to); }
int posix_memalign(void **out, size_t to, size_t n) { return !(*out = allocate(HEAP, n, to)); }
size_t malloc_usable_size(void *block) { return block ? header(block)->bytes : 0; }

// These replace pymalloc. Its arena hook is not enough: blocks over 512 bytes are in no arena.
static void *hook_realloc(void *bit, void *p, size_t n) {
    return resize(heap_for((long)bit), p, n);
}
static void *hook_malloc(void *bit, size_t bytes) { return hook_realloc(bit, 0, bytes); }
static void *hook_calloc(void *bit, size_t n, size_t size) {
    return memset(hook_malloc(bit, n * size), 0, n * size);
}
static void hook_free(void *bit, void *block) { free(block); }

// Names the library that faulted, and the nearest two functions that have a symbol.
static void report_fault(int number, siginfo_t *fault, void *context) {
    pkey_set(1, 0), pkey_set(2, 0);
    void *frames[32];
    Dl_info at;
    dprintf(1, "%s lane %ld:", fault->si_code == SEGV_PKUERR ? "FAULT" : "crash", self);
    for (int i = 2, named = 0, count = backtrace(frames, 32); i < count && named < 2; i++) {
        if (!dladdr(frames[i], &at))
            continue;
        if (i == 2)
            dprintf(1, " in %s", basename(at.dli_fname));
        if (at.dli_sname && ++named)
            dprintf(1, " < %s", at.dli_sname);
    }
    dprintf(1, "\n");
    _exit(0);
}

__attribute__((constructor)) static void install(void) {
    for (int domain = PYMEM_DOMAIN_RAW; domain <= PYMEM_DOMAIN_OBJ; domain++) {
        void *bit = (void *)(long)(domain == PYMEM_DOMAIN_RAW ? KEY_RAW : KEY_OBJECTS);
        PyMem_SetAllocator(
            domain, &(PyMemAllocatorEx){bit, hook_malloc, hook_calloc, hook_realloc, hook_free});
    }
    _dl_find_object(getauxval, &libc);
    _dl_find_object((void *)getauxval(AT_BASE), &loader);
    backtrace((void *[1]){0}, 1); // Loads the unwinder while that is safe.
    struct sigaction action = {.sa_sigaction = report_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, 0);
    for (int key = 1; key <= 2; key++)
        if (pkey_alloc(0, 0) != key || pkey_mprotect(heaps + key * HEAP_BYTES, HEAP_BYTES, RW, key))
            dprintf(2, "no protection keys here; use tools/lab\n"), _exit(1);
    design = atoi(getenv("DESIGN"));
}

static void *run_lane(void *source) {
    static char signal_stacks[3][1 << 16];
    static long started;
    self = ++started;
    // A signal handler starts with no right to any key, so it cannot use the lane's stack.
    sigaltstack(&(stack_t){.ss_sp = signal_stacks[self], .ss_size = sizeof *signal_stacks}, 0);
    // The top of the stack gets no key: libc links the descriptors of all threads there.
    char *top = (char *)((size_t)alloca(2 * PAGE) / PAGE * PAGE + PAGE);
    if (design & KEY_OBJECTS && pkey_mprotect(top - STACK_BYTES / 2, STACK_BYTES / 2, RW, self))
        abort();
    PyGILState_Ensure();
#if PY_MINOR_VERSION >= 12
    PyInterpreterConfig own = {
        .allow_threads = 1, .check_multi_interp_extensions = 1, .gil = PyInterpreterConfig_OWN_GIL};
    PyThreadState *thread;
    if (design & INTERPRETERS && PyStatus_Exception(Py_NewInterpreterFromConfig(&thread, &own)))
#else
    if (design & INTERPRETERS && !Py_NewInterpreter())
#endif
        abort();
    PyObject *globals = Py_BuildValue("{sO}", "__builtins__", PyEval_GetBuiltins());
    if (!PyRun_String(source, Py_file_input, globals, globals))
        PyErr_Print();
    _exit(0);
}

// Lets the given lane run, if any, and waits for this one's next turn.
FUNCTION(switch) {
    long next = PyLong_AsLong(argument);
    PyThreadState *thread = PyEval_SaveThread();
    if (next >= 0)
        sem_post(&turns[next]);
    sem_wait(&turns[self]);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

FUNCTION(start) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_create(&(pthread_t){0}, &attributes, run_lane, strdup(PyUnicode_AsUTF8(argument)));
    return py_switch(module, PyLong_FromLong(-1));
}

// Counts the copies of a marker in the writable memory that this thread can load from. The
// marker is computed as in run.py, so that the search itself holds no copy.
FUNCTION(copies) {
    static unsigned char resident[HEAP_BYTES / PAGE * 4];
    long step = PyLong_AsLong(argument), copies = 0;
    char *start, *end, mode[5];
    int probe = memfd_create("probe", 0);
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fscanf(maps, "%p-%p %4s%*[^\n]", &start, &end, mode) == 3) {
        // The kernel obeys the thread's keys when it copies from user memory.
        if (mode[1] != 'w' || write(probe, start, 1) != 1 || mincore(start, end - start, resident))
            continue;
        for (char *page = start; page < end; page += PAGE)
            for (char *at = page; resident[(page - start) / PAGE] & 1 &&
                                  (at = memchr(at, '~', page + PAGE - at)); at++) {
                int i = 1;
                while (i < 16 && at + i < end && at[i] == 'A' + i * step % 23)
                    i++;
                copies += i == 16;
            }
    }
    return PyLong_FromLong(copies);
}

FUNCTION(enter) { return PyLong_FromLong(pkey_set(3 - self, design & KEY_OBJECTS ? DENY : 0)); }
FUNCTION(publish) { return published = PyBytes_AsString(argument), Py_NewRef(Py_None); }
FUNCTION(address) { return PyLong_FromVoidPtr(published); }
FUNCTION(load) { return PyBytes_FromStringAndSize(published, 16); }
// Unlike os.fork, it keeps the other interpreters, and a fault then ends one check only.
FUNCTION(fork) { return PyLong_FromLong(fork()); }

#define METHOD(name, flags) {#name, py_##name, METH_##flags}
static PyMethodDef methods[] = {
    METHOD(switch, O), METHOD(start, O), METHOD(copies, O), METHOD(publish, O),
    METHOD(fork, NOARGS), METHOD(enter, NOARGS), METHOD(address, NOARGS), METHOD(load, NOARGS),
    {0}};
static PyModuleDef_Slot slots[] = {
#if PY_MINOR_VERSION >= 12
    {Py_mod_multiple_interpreters, Py_MOD_PER_INTERPRETER_GIL_SUPPORTED},
#endif
    {0}};
static PyModuleDef lanes = {PyModuleDef_HEAD_INIT, "lanes", .m_methods = methods, .m_slots = slots};
PyMODINIT_FUNC PyInit_lanes(void) { return PyModuleDef_Init(&lanes); }
