// The little that the library needs of Python's stable ABI, so that one build serves every
// version. The symbols are weak, as Node.js loads the same file.

#pragma once

#define WEAK __attribute__((weak, visibility("default")))
#define METH_VARARGS 1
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

WEAK extern object *PyExc_OSError, *PyExc_SystemExit;
WEAK object *PyModule_Create2(struct module *module, int version);
WEAK object *Py_BuildValue(const char *format, ...);
WEAK int _PyArg_ParseTuple_SizeT(object *arguments, const char *format, ...);
WEAK object *PyObject_CallObject(object *callable, object *arguments);
WEAK long PyLong_AsLong(object *number);
WEAK object *PyByteArray_FromStringAndSize(const char *bytes, long length);
WEAK int PyByteArray_Resize(object *array, long length);
WEAK char *PyByteArray_AsString(object *array);
WEAK char *PyBytes_AsString(object *bytes);
WEAK int Py_AddPendingCall(int (*function)(void *), void *argument);
WEAK void Py_IncRef(object *value);
WEAK void Py_DecRef(object *value);
WEAK void *PyEval_SaveThread(void);
WEAK void PyEval_RestoreThread(void *thread);
WEAK int PyErr_CheckSignals(void);
WEAK object *PyErr_SetFromErrno(object *kind);
WEAK void PyErr_SetString(object *kind, const char *message);
WEAK void *PyObject_Calloc(unsigned long count, unsigned long bytes);

#define FUNCTION(name) \
    object *name(__attribute__((unused)) object *module, __attribute__((unused)) object *argument)

#pragma GCC visibility push(hidden)

// send(fd, *pieces): writes up to three, each bytes or text, as one.
FUNCTION(python_send);

// receive_answer(fd): the body of the next answer if that is a 200, and else None.
FUNCTION(python_receive_answer);

// receive_order(fd): the next 200, as the list that `Order` in `agent.py` describes. Its trace id
// also goes into libc's environment.
FUNCTION(python_receive_order);

// plug_holes(): allocates every free block in the allocator's partly used pools.
FUNCTION(python_plug_holes);

#pragma GCC visibility pop
