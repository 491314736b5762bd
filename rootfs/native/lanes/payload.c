// Results that pass from one lane to another by reference.
//
// A held result is a flat list of references to its strings and numbers, which cannot change, and
// of the sizes of its containers, which can. So no function changes what another will get, and no
// object that an interpreter's collector tracks ever reaches another interpreter.

#include "lanes.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

// Anything deeper is left to the encoder, which also finds cycles.
#define MAX_DEPTH 100
#define ADD_DOT_ZERO 2

// An item is an object's address, or a container's kind with its size above it.
enum kind { LEAF, LIST, DICT, KINDS = 4 };
typedef unsigned long item;

struct held {
    item *items;
    long count, room;
    int is_ascii;
};

void write_all(int fd, const char *bytes, long count) {
    while (count > 0) {
        long written = write(fd, bytes, count);
        // The function has closed the pipe, so no answer could ever be sent.
        if (written < 0 && errno != EINTR)
            _exit(1);
        if (written > 0)
            bytes += written, count -= written;
    }
}

void put(struct writer *out, const char *bytes, long count) {
    out->length += count;
    if (!out->buffer)
        return;
    if (out->used + count > BUFFER_BYTES) {
        write_all(out->fd, out->buffer, out->used);
        out->used = 0;
    }
    if (count > BUFFER_BYTES) {
        write_all(out->fd, bytes, count);
    } else {
        __builtin_memcpy(out->buffer + out->used, bytes, count);
        out->used += count;
    }
}

// The number of leading bytes that need no escape.
static long plain_length(const unsigned char *text, long length, unsigned char highest) {
    typedef unsigned char block __attribute__((vector_size(16), aligned(1), may_alias));
    typedef char mask __attribute__((vector_size(16)));
    unsigned char span = highest - ' ';
    long at = 0;
#define IS_SPECIAL(it) (((__typeof__(it))((it) - ' ') > span) | ((it) == '"') | ((it) == '\\'))
    for (; at + 64 <= length; at += 64) {
        const block *it = (const block *)(text + at);
        block a = it[0], b = it[1], c = it[2], d = it[3];
        mask found = (mask)(IS_SPECIAL(a) | IS_SPECIAL(b) | IS_SPECIAL(c) | IS_SPECIAL(d));
        if (__builtin_ia32_pmovmskb128(found))
            break;
    }
    while (at < length && !IS_SPECIAL(text[at]))
        at++;
    return at;
}

static void put_escape(struct writer *out, unsigned unit) {
    static const char named[] = "\"\\\b\f\n\r\t", names[] = "\"\\bfnrt", hex[] = "0123456789abcdef";
    for (int index = 0; named[index]; index++)
        if (unit == (unsigned)named[index])
            return put(out, (char[]){'\\', names[index]}, 2);
    char digits[] = {'\\', 'u', hex[unit >> 12], hex[unit >> 8 & 15], hex[unit >> 4 & 15], hex[unit & 15]};
    put(out, digits, 6);
}

static void put_string(struct writer *out, const unsigned char *at, const unsigned char *end) {
    put(out, "\"", 1);
    for (;;) {
        long plain = plain_length(at, end - at, out->is_ascii ? '~' : 0xff);
        put(out, (const char *)at, plain);
        if ((at += plain) == end)
            break;
        unsigned point = *at++;
        int further = (point >= 0xc0) + (point >= 0xe0) + (point >= 0xf0);
        for (point &= further ? 0x3fu >> further : 0x7fu; further; further--)
            point = point << 6 | (*at++ & 0x3f);
        if (point > 0xffff) {
            put_escape(out, 0xd800 + ((point - 0x10000) >> 10));
            point = 0xdc00 + (point & 0x3ff);
        }
        put_escape(out, point);
    }
    put(out, "\"", 1);
}

static void put_integer(struct writer *out, long number) {
    char digits[20], *end = digits + sizeof digits, *at = end;
    unsigned long rest = number < 0 ? -(unsigned long)number : (unsigned long)number;
    do
        *--at = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0)
        *--at = '-';
    put(out, at, end - at);
}

// Returns 0 for a value that only the encoder can judge, perhaps with an exception set.
static int put_leaf(struct writer *out, object *value) {
    void *type = TYPE_OF(value);
    if (type == &PyUnicode_Type) {
        // This fails for surrogates, which JSON would join into pairs.
        long length;
        const unsigned char *text = (const void *)PyUnicode_AsUTF8AndSize(value, &length);
        if (text)
            put_string(out, text, text + length);
        return text != NULL;
    }
    if (type == &PyLong_Type) {
        int overflow;
        put_integer(out, PyLong_AsLongAndOverflow(value, &overflow));
        return !overflow;
    }
    if (type == &PyFloat_Type && __builtin_isfinite(PyFloat_AsDouble(value))) {
        char *text = PyOS_double_to_string(PyFloat_AsDouble(value), 'r', 0, ADD_DOT_ZERO, NULL);
        if (text)
            put(out, text, __builtin_strlen(text));
        PyMem_Free(text);
        return text != NULL;
    }
    int is_true = (void *)value == &_Py_TrueStruct, is_none = (void *)value == &_Py_NoneStruct;
    put(out, is_true ? "true" : is_none ? "null" : "false", is_true || is_none ? 4 : 5);
    return type == &PyBool_Type || is_none;
}

static int push(struct held *held, item next) {
    if (held->count == held->room) {
        item *items = realloc(held->items, (held->room = 2 * held->room + 32) * sizeof next);
        if (!items)
            return 0;
        held->items = items;
    }
    held->items[held->count++] = next;
    return 1;
}

// Adds a value to `held`, and the length of its JSON to `out`. Returns whether it can be held.
static int add(struct held *held, struct writer *out, object *value, int depth) {
    void *type = TYPE_OF(value);
    int is_dict = type == &PyDict_Type, is_list = type == &PyList_Type;
    if (!is_dict && !is_list && type != &PyTuple_Type) {
        if (!put_leaf(out, value) || !push(held, (item)value))
            return 0;
        Py_IncRef(value);
        return out->length <= MAX_PAYLOAD_BYTES;
    }
    long size = PyObject_Size(value), position = 0;
    // The brackets, and each ", " and ": ".
    out->length += size ? 2 * size * (1 + is_dict) : 2;
    int is_held = depth < MAX_DEPTH && push(held, size * KINDS + (is_dict ? DICT : LIST));
    for (long index = 0; is_held && index < size; index++) {
        object *key, *member;
        if (is_dict)
            is_held = PyDict_Next(value, &position, &key, &member) &&
                      TYPE_OF(key) == &PyUnicode_Type && add(held, out, key, depth);
        else
            member = (is_list ? PyList_GetItem : PyTuple_GetItem)(value, index);
        is_held = is_held && add(held, out, member, depth + 1);
    }
    return is_held && out->length <= MAX_PAYLOAD_BYTES;
}

// Returns a new reference to the value that begins at `*at`, or NULL with an exception set.
static object *rebuild(const item **at) {
    item first = *(*at)++;
    if (first % KINDS == LEAF) {
        Py_IncRef((object *)first);
        return (object *)first;
    }
    object *container = first % KINDS == DICT ? PyDict_New() : PyList_New(0);
    for (item left = first / KINDS; container && left; left--) {
        object *key = first % KINDS == DICT ? (object *)*(*at)++ : NULL, *member = rebuild(at);
        if (!member || (key ? PyDict_SetItem(container, key, member) : PyList_Append(container, member))) {
            Py_DecRef(container);
            container = NULL;
        }
        Py_DecRef(member);
    }
    return container;
}

static void put_value(struct writer *out, const item **at) {
    item first = *(*at)++;
    if (first % KINDS == LEAF) {
        put_leaf(out, (object *)first);
        return;
    }
    int is_dict = first % KINDS == DICT;
    put(out, is_dict ? "{" : "[", 1);
    for (item index = 0; index < first / KINDS; index++) {
        if (index)
            put(out, ", ", 2);
        if (is_dict) {
            put_value(out, at);
            put(out, ": ", 2);
        }
        put_value(out, at);
    }
    put(out, is_dict ? "}" : "]", 1);
}

void held_release(struct held *held) {
    for (long index = 0; index < held->count; index++)
        if (held->items[index] % KINDS == LEAF)
            Py_DecRef((object *)held->items[index]);
    free(held->items);
    free(held);
}

struct held *held_create(object *result, int is_ascii, long *length) {
    struct writer counter = {.is_ascii = is_ascii};
    struct held *held = calloc(1, sizeof *held);
    if (!held)
        return NULL;
    held->is_ascii = is_ascii;
    if (!add(held, &counter, result, 0)) {
        PyErr_Clear();
        held_release(held);
        return NULL;
    }
    *length = counter.length;
    return held;
}

object *held_rebuild(const struct held *held) {
    const item *at = held->items;
    return rebuild(&at);
}

void held_write(const struct held *held, struct writer *out) {
    const item *at = held->items;
    out->is_ascii = held->is_ascii;
    put_value(out, &at);
}
