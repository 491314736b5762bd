// The library as the Python module `fcfaas_native`.

#include "python.h"
#include "watch.h"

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

// The main thread calls the listener as soon as it is back in Python, within the same statement.
static void schedule_listener(void) {
    int was_pending = __atomic_exchange_n(&is_call_pending, 1, __ATOMIC_RELAXED);
    if (!was_pending && Py_AddPendingCall(call_listener, NULL) != 0)
        is_call_pending = 0;
}

static FUNCTION(on_note) {
    Py_IncRef(listener = argument);
    watch_on_note = schedule_listener;
    return Py_BuildValue("");
}

static FUNCTION(set_mode) {
    watch_set_mode(PyLong_AsLong(argument));
    return Py_BuildValue("");
}

static FUNCTION(ignore_thread) {
    watch_ignore_thread((int)PyLong_AsLong(argument));
    return Py_BuildValue("");
}

static FUNCTION(reseed) {
    watch_reseed();
    return Py_BuildValue("");
}

static FUNCTION(open_status) {
    status_open((int)PyLong_AsLong(argument));
    return Py_BuildValue("");
}

static FUNCTION(take_notes) { return Py_BuildValue("s", watch_take_notes()); }

static FUNCTION(unseen_draws) { return Py_BuildValue("I", status_unseen_draws()); }

static FUNCTION(holds_keys) { return Py_BuildValue("i", status_holds_keys()); }

static FUNCTION(read_variable) {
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
    {"send", python_send, METH_VARARGS, NULL},
    {"receive_answer", python_receive_answer, METH_O, NULL},
    {"receive_order", python_receive_order, METH_O, NULL},
    {"plug_holes", python_plug_holes, METH_NOARGS, NULL},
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
