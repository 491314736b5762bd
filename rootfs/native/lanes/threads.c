// Gives each lane a thread with its own interpreter, root folder, environment and libraries.
//
// The library is preloaded, so that it can replace `dlopen`.

#define _GNU_SOURCE
#include "lanes.h"

#include <dlfcn.h>
#include <linux/capability.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define PYTHON_API 1013

// How far into the interpreter's global state to look for `default_interpreter`.
#define RUNTIME_WORDS 4096

struct lane {
    int number;
    void *interpreter;
    const char *root, *source;
    // libc has one list of variables, so the lane that runs puts its own there.
    char **variables;
};

static __thread struct lane *own __attribute__((tls_model("initial-exec")));
static struct lane *running;
// Where Python keeps the interpreter that gets the callbacks from a library's own threads.
static void **default_interpreter;

static void *interpreter_of_callbacks(void *unused) {
    (void)unused;
    int state = PyGILState_Ensure();
    void *interpreter = PyThreadState_GetInterpreter(PyThreadState_Get());
    PyGILState_Release(state);
    return interpreter;
}

// No function sets that interpreter, and its place differs by version. So each word that names the
// main interpreter is tried, except the first, which is the list of interpreters' own.
static void **find_default_interpreter(void *main_interpreter, void *other) {
    int found = 0;
    for (void **word = _PyRuntime; word < _PyRuntime + RUNTIME_WORDS; word++) {
        if (*word != main_interpreter || !found++)
            continue;
        pthread_t probe;
        void *used = NULL, *caller = PyEval_SaveThread();
        *word = other;
        if (pthread_create(&probe, NULL, interpreter_of_callbacks, NULL) == 0)
            pthread_join(probe, &used);
        *word = main_interpreter;
        PyEval_RestoreThread(caller);
        if (used == other)
            return word;
    }
    return NULL;
}

static void take_turn(struct lane *lane) {
    running = lane;
    *default_interpreter = lane->interpreter;
}

// The loader takes equal paths for one file, but each lane has its own root folder. So each spells
// its paths in another way.
__attribute__((visibility("default"))) void *dlopen(const char *path, int flags) {
    static __thread char spelt[PATH_MAX] __attribute__((tls_model("initial-exec")));
    __typeof__(dlopen) *real = dlsym(RTLD_NEXT, "dlopen");
    if (running && path && strchr(path, '/') && strlen(path) + running->number + 3 < PATH_MAX) {
        char *at = stpcpy(spelt, *path == '/' ? "/" : "./");
        strcpy((char *)memset(at, '/', running->number) + running->number, path);
        path = spelt;
    }
    // As a tail call, this keeps the caller's own search path.
    return real(path, flags);
}

static int drop_capabilities(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {0};
    return (int)syscall(SYS_capset, &header, none);
}

static void run_lane(void *argument) {
    struct lane *lane = own = argument;
    if (unshare(CLONE_FS) || chroot(lane->root) || chdir("/var/task") || drop_capabilities()) {
        perror("cannot enter a lane's root folder");
        _exit(1);
    }
    // As this is the thread's first state, callbacks on this thread come to the lane's interpreter.
    PyEval_RestoreThread(PyThreadState_New(lane->interpreter));
    take_turn(lane);
    PyRun_SimpleStringFlags(lane->source, NULL);
    _exit(1);
}

// start(root, variables, source): runs `source` in a new lane. Each variable is b"NAME=value".
static FUNCTION(start) {
    const char *root, *source;
    object *variables;
    if (!_PyArg_ParseTuple_SizeT(argument, "sOs", &root, &variables, &source))
        return NULL;
    // A rewind serves the main heap's growth from its reserve, but not that of a thread's own heap.
    mallopt(M_ARENA_MAX, 1);
    // So that `has_strays` also finds a process whose parent has gone.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    clearenv();
    for (long index = 0; index < PyObject_Size(variables); index++)
        putenv(strdup(PyBytes_AsString(PyList_GetItem(variables, index))));
    void *caller = PyThreadState_Get(), *created = Py_NewInterpreter();
    PyThreadState_Swap(caller);
    struct lane *lane = malloc(sizeof *lane);
    if (!created || !lane)
        return PyErr_SetFromErrno(PyExc_OSError);
    void *interpreter = PyThreadState_GetInterpreter(created);
    if (!default_interpreter)
        default_interpreter = find_default_interpreter(PyThreadState_GetInterpreter(caller), interpreter);
    if (!default_interpreter) {
        PyErr_SetString(PyExc_OSError, "this Python cannot send native threads' callbacks to a lane");
        return NULL;
    }
    *lane = (struct lane){running ? running->number + 1 : 0, interpreter, strdup(root), strdup(source), NULL};
    if (PyThread_start_new_thread(run_lane, lane) == -1)
        return PyErr_SetFromErrno(PyExc_OSError);
    return Py_BuildValue("");
}

// finish_starting(): gives up the right to change a root folder.
static FUNCTION(finish_starting) {
    return drop_capabilities() ? PyErr_SetFromErrno(PyExc_OSError) : Py_BuildValue("");
}

// enter(): makes the calling lane the one that runs.
static FUNCTION(enter) {
    take_turn(own);
    environ = own->variables;
    return Py_BuildValue("");
}

// leave(): takes the variables back. A list that `setenv` made is copied, as libc will reuse it.
static FUNCTION(leave) {
    if (environ != own->variables) {
        size_t count = 0;
        while (environ && environ[count])
            count++;
        char **copy = calloc(count + 1, sizeof *copy);
        if (!copy)
            return PyErr_SetFromErrno(PyExc_OSError);
        free(own->variables);
        environ = own->variables = memcpy(copy, environ, count * sizeof *copy);
    }
    return Py_BuildValue("");
}

// has_strays(): whether a child process or an alarm is left, which could disturb another lane's task.
static FUNCTION(has_strays) {
    siginfo_t child;
    struct itimerval alarm = {0};
    getitimer(ITIMER_REAL, &alarm);
    int has_child = waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
    return Py_BuildValue("i", has_child || alarm.it_value.tv_sec || alarm.it_value.tv_usec);
}

// is_loaded(path): whether the process has loaded this very file, under any name.
static FUNCTION(is_loaded) {
    const char *path = PyBytes_AsString(argument);
    return path ? Py_BuildValue("i", dlopen(path, RTLD_NOW | RTLD_NOLOAD) != NULL) : NULL;
}

// create_module(path, flags, symbol, spec): makes an extension module in the calling interpreter.
static FUNCTION(create_module) {
    const char *path, *symbol;
    int flags;
    object *spec;
    if (!_PyArg_ParseTuple_SizeT(argument, "yisO", &path, &flags, &symbol, &spec))
        return NULL;
    void *library = dlopen(path, flags);
    object *(*init)(void) = library ? dlsym(library, symbol) : NULL;
    if (!init) {
        PyErr_SetString(PyExc_ImportError, dlerror());
        return NULL;
    }
    object *made = init();
    if (made && TYPE_OF(made) == &PyModuleDef_Type)
        return PyModule_FromDefAndSpec2(made, spec, PYTHON_API);
    void *definition = made ? PyModule_GetDef(made) : NULL;
    if (definition && PyState_FindModule(definition) != made && PyState_AddModule(made, definition))
        return NULL;
    return made;
}

static struct method methods[] = {
    {"start", start, METH_VARARGS, NULL},
    {"finish_starting", finish_starting, METH_NOARGS, NULL},
    {"enter", enter, METH_NOARGS, NULL},
    {"leave", leave, METH_NOARGS, NULL},
    {"has_strays", has_strays, METH_NOARGS, NULL},
    {"is_loaded", is_loaded, METH_O, NULL},
    {"create_module", create_module, METH_VARARGS, NULL},
    {"set_pipe", orders_set_pipe, METH_O, NULL},
    {"next_order", orders_next, METH_O, NULL},
    {"reply_by_reference", orders_reply_by_reference, METH_VARARGS, NULL},
    {"reply", orders_reply, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct module definition = {
    .references = 1,
    .name = "fcfaas_lanes_native",
    .state_bytes = -1,
    .methods = methods,
};

__attribute__((visibility("default"))) object *PyInit_fcfaas_lanes_native(void) {
    return PyModule_Create2(&definition, STABLE_ABI);
}
