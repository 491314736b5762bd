// The native half of thread lanes, as the Python module `fcfaas_lanes_native`.

#pragma once

#include "../python.h"

#define TYPE_OF(value) (((void **)(value))[1])

// Only the addresses of these are used.
WEAK extern char PyBool_Type, PyDict_Type, PyFloat_Type, PyList_Type, PyLong_Type, PyModuleDef_Type,
    PyTuple_Type, PyUnicode_Type, _Py_NoneStruct, _Py_TrueStruct;
WEAK extern object *PyExc_ImportError;
WEAK extern void *_PyRuntime[];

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

#pragma GCC visibility push(hidden)

// hold(result, is_ascii, most_bytes): a handle on the result as it is now, and the length of its
// JSON. The handle is 0 if the JSON would be longer than that, or would not give back equal values.
FUNCTION(payload_hold);

// rebuild(handle): the held result in new lists and dicts, which share its strings and numbers.
FUNCTION(payload_rebuild);

// write_json(fd, head, handle): writes `head`, and then the JSON that the launcher would make.
FUNCTION(payload_write_json);

// release(handle)
FUNCTION(payload_release);

#pragma GCC visibility pop
