// The native half of thread lanes, as the Python module `fcfaas_lanes_native`.

#pragma once

#include "../python.h"

#define TYPE_OF(value) (((void **)(value))[1])

// Only the addresses of these are used.
WEAK extern char PyBool_Type, PyDict_Type, PyFloat_Type, PyList_Type, PyLong_Type, PyModuleDef_Type,
    PyTuple_Type, PyUnicode_Type, _Py_NoneStruct, _Py_TrueStruct;
WEAK extern object *PyExc_ImportError;
WEAK extern void *_PyRuntime[];

WEAK object *_Py_BuildValue_SizeT(const char *format, ...);
WEAK object *PyBytes_FromStringAndSize(const char *bytes, long length);
WEAK object *PyLong_FromLong(long number);
WEAK long PyObject_Size(object *container);
WEAK object *PyDict_New(void);
WEAK int PyDict_Next(object *dict, long *position, object **key, object **value);
WEAK int PyDict_SetItem(object *dict, object *key, object *value);
WEAK object *PyList_New(long length);
WEAK int PyList_Append(object *list, object *value);
WEAK object *PyList_GetItem(object *list, long index);
WEAK object *PyTuple_GetItem(object *tuple, long index);
WEAK const char *PyUnicode_AsUTF8AndSize(object *text, long *length);
WEAK long PyLong_AsLongAndOverflow(object *number, int *overflow);
WEAK double PyFloat_AsDouble(object *number);
WEAK char *PyOS_double_to_string(double number, char format, int precision, int flags, int *kind);
WEAK void PyMem_Free(void *block);
WEAK void PyErr_Clear(void);

WEAK void *Py_NewInterpreter(void);
WEAK void *PyThreadState_Get(void);
WEAK void *PyThreadState_New(void *interpreter);
WEAK void *PyThreadState_Swap(void *thread);
WEAK void *PyThreadState_GetInterpreter(void *thread);
WEAK int PyGILState_Ensure(void);
WEAK void PyGILState_Release(int state);
WEAK long PyThread_start_new_thread(void (*function)(void *), void *argument);
WEAK int PyRun_SimpleStringFlags(const char *source, void *flags);
WEAK object *PyModule_FromDefAndSpec2(object *definition, object *spec, int version);
WEAK void *PyModule_GetDef(object *module);
WEAK object *PyState_FindModule(void *definition);
WEAK int PyState_AddModule(object *module, void *definition);

#define MAX_PAYLOAD_BYTES (64 << 20)
#define BUFFER_BYTES 16384

// Counts bytes, and writes them too unless `buffer` is NULL. The last ones stay in the buffer.
struct writer {
    long length;
    int is_ascii, fd;
    char *buffer;
    long used;
};

// A result, as it was when its function returned it.
struct held;

#pragma GCC visibility push(hidden)

void write_all(int fd, const char *bytes, long count);
void put(struct writer *out, const char *bytes, long count);

// Also gives the length of the result's JSON. Returns NULL if that would be too long, or would not
// give back equal values.
struct held *held_create(object *result, int is_ascii, long *length);
// The result in new lists and dicts, which share its strings and numbers.
object *held_rebuild(const struct held *held);
// Writes the JSON that the launcher would make. It allocates next to nothing, so that a result
// which is in memory can always be read.
void held_write(const struct held *held, struct writer *out);
void held_release(struct held *held);

// set_pipe(fd): names the pipe for replies.
FUNCTION(orders_set_pipe);

// next_order(fd): sends what is left of the last reply, and waits. Returns None for an order to
// rest, or a task as the list that `lane.py` describes.
FUNCTION(orders_next);

// reply_by_reference(result, is_ascii, has_work): returns False, and sends nothing, if the result
// must be encoded.
FUNCTION(orders_reply_by_reference);

// reply(kind, has_work, text)
FUNCTION(orders_reply);

#pragma GCC visibility pop
