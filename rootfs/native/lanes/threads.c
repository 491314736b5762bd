// Gives each lane a thread with its own interpreter, root folder and environment.

#define _GNU_SOURCE
#include "lanes.h"

#include <dlfcn.h>
#include <linux/capability.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PYTHON_API 1013

struct lane {
    void *interpreter;
    const char *root, *source;
};

// The calling lane's variables. libc has one list, so the lane that runs puts its own there.
static __thread char **own_variables __attribute__((tls_model("initial-exec")));

static int drop_capabilities(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {0};
    return (int)syscall(SYS_capset, &header, none);
}

static void run_lane(void *argument) {
    struct lane *lane = argument;
    if (unshare(CLONE_FS) || chroot(lane->root) || chdir("/var/task") || drop_capabilities()) {
        perror("cannot enter a lane's root folder");
        _exit(1);
    }
    // As this is the thread's first state, callbacks from native code come to the lane's interpreter.
    PyEval_RestoreThread(PyThreadState_New(lane->interpreter));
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
    clearenv();
    for (long index = 0; index < PyObject_Size(variables); index++)
        putenv(strdup(PyBytes_AsString(PyList_GetItem(variables, index))));
    void *caller = PyThreadState_Get(), *created = Py_NewInterpreter();
    PyThreadState_Swap(caller);
    struct lane *lane = malloc(sizeof *lane);
    if (!created || !lane)
        return PyErr_SetFromErrno(PyExc_OSError);
    *lane = (struct lane){PyThreadState_GetInterpreter(created), strdup(root), strdup(source)};
    if (PyThread_start_new_thread(run_lane, lane) == -1)
        return PyErr_SetFromErrno(PyExc_OSError);
    return Py_BuildValue("");
}

// finish_starting(): gives up the right to change a root folder.
static FUNCTION(finish_starting) {
    return drop_capabilities() ? PyErr_SetFromErrno(PyExc_OSError) : Py_BuildValue("");
}

// enter(): gives libc the calling lane's variables.
static FUNCTION(enter) {
    environ = own_variables;
    return Py_BuildValue("");
}

// leave(): takes the variables back. A list that `setenv` made is copied, as libc will reuse it.
static FUNCTION(leave) {
    if (environ != own_variables) {
        size_t count = 0;
        while (environ && environ[count])
            count++;
        char **copy = calloc(count + 1, sizeof *copy);
        if (!copy)
            return PyErr_SetFromErrno(PyExc_OSError);
        free(own_variables);
        environ = own_variables = memcpy(copy, environ, count * sizeof *copy);
    }
    return Py_BuildValue("");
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
    {"is_loaded", is_loaded, METH_O, NULL},
    {"create_module", create_module, METH_VARARGS, NULL},
    {"hold", payload_hold, METH_VARARGS, NULL},
    {"rebuild", payload_rebuild, METH_O, NULL},
    {"write_json", payload_write_json, METH_VARARGS, NULL},
    {"release", payload_release, METH_O, NULL},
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
