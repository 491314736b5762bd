// The library as the Python module `fcfaas_native`.
//
// It declares the little that it needs of Python's stable ABI, so that one build serves
// every version. The symbols are weak, as Node.js loads the same file.

#include "watch.h"

#define WEAK __attribute__((weak, visibility("default")))
#define METH_NOARGS 4
#define METH_O 8
#define STABLE_ABI 3

typedef struct object object;

struct method {
    const char *name;
    object *(*function)(object *module, object *argument);
    int flags;
    const char *doc;
};

struct module {
    long references;
    void *header[4];
    const char *name, *doc;
    long state_bytes;
    struct method *methods;
    void *hooks[4];
};

WEAK object *PyModule_Create2(struct module *module, int version);
WEAK object *Py_BuildValue(const char *format, ...);
WEAK object *PyObject_CallObject(object *callable, object *arguments);
WEAK long PyLong_AsLong(object *number);
WEAK char *PyBytes_AsString(object *bytes);
WEAK int Py_AddPendingCall(int (*function)(void *), void *argument);
WEAK void Py_IncRef(object *value);
WEAK void Py_DecRef(object *value);

char *getenv(const char *name);

static object *listener;
static int is_call_pending;

static int call_listener(void *unused) {
    (void)unused;
    is_call_pending = 0;
    object *result = PyObject_CallObject(listener, NULL);
    Py_DecRef(result);
    return result ? 0 : -1;
}

// The main thread makes the call as soon as it is back in Python, within the same statement.
static void schedule_listener(void) {
    int was_pending = __atomic_exchange_n(&is_call_pending, 1, __ATOMIC_RELAXED);
    if (!was_pending && Py_AddPendingCall(call_listener, NULL) != 0)
        is_call_pending = 0;
}

#define FUNCTION(name) \
    static object *name(__attribute__((unused)) object *module, __attribute__((unused)) object *argument)

FUNCTION(on_note) {
    Py_IncRef(listener = argument);
    watch_on_note = schedule_listener;
    return Py_BuildValue("");
}

FUNCTION(set_mode) {
    watch_set_mode(PyLong_AsLong(argument));
    return Py_BuildValue("");
}

FUNCTION(ignore_thread) {
    watch_ignore_thread((int)PyLong_AsLong(argument));
    return Py_BuildValue("");
}

FUNCTION(reseed) {
    watch_reseed();
    return Py_BuildValue("");
}

FUNCTION(open_status) {
    status_open((int)PyLong_AsLong(argument));
    return Py_BuildValue("");
}

FUNCTION(take_notes) { return Py_BuildValue("s", watch_take_notes()); }

FUNCTION(unseen_draws) { return Py_BuildValue("I", status_unseen_draws()); }

FUNCTION(holds_keys) { return Py_BuildValue("i", status_holds_keys()); }

FUNCTION(read_variable) {
    const char *name = PyBytes_AsString(argument);
    return name ? Py_BuildValue("y", getenv(name)) : NULL;
}

static struct method methods[] = {
    {"on_note", on_note, METH_O, NULL},
    {"set_mode", set_mode, METH_O, NULL},
    {"ignore_thread", ignore_thread, METH_O, NULL},
    {"reseed", reseed, METH_NOARGS, NULL},
    {"open_status", open_status, METH_O, NULL},
    {"take_notes", take_notes, METH_NOARGS, NULL},
    {"unseen_draws", unseen_draws, METH_NOARGS, NULL},
    {"holds_keys", holds_keys, METH_NOARGS, NULL},
    {"read_variable", read_variable, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static struct module definition = {
    .references = 1,
    .name = "fcfaas_native",
    .state_bytes = -1,
    .methods = methods,
};

__attribute__((visibility("default"))) object *PyInit_fcfaas_native(void) {
    return PyModule_Create2(&definition, STABLE_ABI);
}
