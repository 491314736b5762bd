// The Python launcher's conversation with the agent.
//
// Python writes a reference count in every object that it uses, and each written page has to be
// rewound. In C, sending a result and reading an event touch only the stack and the event's own
// objects.

#include "python.h"
#include "watch.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

// The agent never sends more bytes of headers than this.
#define BUFFER_BYTES (48 * 1024)
// The size of a buffered read. Most events fit; the rest of a body is read straight into its
// object.
#define READ_BYTES 4096
// Extra bytes for a large body, so that its memory can later be reused for a string of equal
// length.
#define SLACK_BYTES 128
#define PIECES 3

enum header { CHORE, RESEED, REQUEST_ID, DEADLINE, ARN, TRACE_ID, TENANT_ID, CONTEXT, LENGTH, HEADERS };

static const char names[HEADERS][40] = {
    [CHORE] = "Lambda-Runtime-Fcfaas-Chore: ",
    [RESEED] = "Lambda-Runtime-Fcfaas-Reseed: ",
    [REQUEST_ID] = "Lambda-Runtime-Aws-Request-Id: ",
    [DEADLINE] = "Lambda-Runtime-Deadline-Ms: ",
    [ARN] = "Lambda-Runtime-Invoked-Function-Arn: ",
    [TRACE_ID] = "Lambda-Runtime-Trace-Id: ",
    [TENANT_ID] = "Lambda-Runtime-Aws-Tenant-Id: ",
    [CONTEXT] = "Lambda-Runtime-Client-Context: ",
    [LENGTH] = "Content-Length: ",
};

#define TRACE_VARIABLE "_X_AMZN_TRACE_ID="
// A fixed buffer for `putenv`, because `setenv` would leak each request's value.
static char trace_variable[4096] = TRACE_VARIABLE;

int putenv(char *variable);

// Reads answers during one call. No data is lost with it, as nothing follows the awaited answer.
struct reader {
    long fd;
    char *next, *end, *limit;
    int is_ok;
    const char *headers[HEADERS];
};

// Makes a system call with the GIL released. Returns a count, or -1 with an exception set.
static long without_the_gil(long number, long fd, void *data, long count, long flags) {
    for (;;) {
        void *thread = PyEval_SaveThread();
        long result = system_call(number, fd, (long)data, count, flags, 0, 0);
        PyEval_RestoreThread(thread);
        if (result >= 0)
            return result;
        errno = (int)-result;
        if (result != -EINTR)
            PyErr_SetFromErrno(PyExc_OSError);
        if (result != -EINTR || PyErr_CheckSignals() != 0)
            return -1;
    }
}

static long read_some(long fd, char *place, long count, long flags) {
    long result = count > 0 ? without_the_gil(SYS_recvfrom, fd, place, count, flags) : 0;
    if (result == 0)
        PyErr_SetString(PyExc_SystemExit, "the Runtime API hung up");
    return result > 0 ? result : -1;
}

// Returns the next line without its end, or NULL with an exception set.
static const char *read_line(struct reader *reader) {
    char *line = reader->next;
    for (;; reader->next++) {
        if (reader->next == reader->end) {
            long room = reader->limit - reader->end;
            long count = read_some(reader->fd, reader->end, room < READ_BYTES ? room : READ_BYTES, 0);
            if (count < 0)
                return NULL;
            reader->end += count;
        }
        if (*reader->next == '\r')
            *reader->next = '\0';
        if (*reader->next == '\n') {
            *reader->next++ = '\0';
            return line;
        }
    }
}

// If `line` begins with `start`, returns the rest of it, and otherwise NULL.
static const char *after(const char *start, const char *line) {
    while (*start && *start == *line)
        start++, line++;
    return *start ? NULL : line;
}

static long number(const char *digits) {
    long value = 0;
    for (; digits && *digits; digits++)
        value = value * 10 + (*digits - '0');
    return value;
}

// Reads one answer, and returns its body, or NULL with an exception set.
static object *read_answer(struct reader *reader) {
    const char *line = read_line(reader);
    reader->is_ok = line && after("HTTP/1.1 200 ", line);
    for (int index = 0; index < HEADERS; index++)
        reader->headers[index] = NULL;
    while (line && (line = read_line(reader)) && *line)
        for (int index = 0; index < HEADERS; index++)
            reader->headers[index] = after(names[index], line) ?: reader->headers[index];
    long length = number(reader->headers[LENGTH]), filled = 0;
    long slack = length > READ_BYTES ? SLACK_BYTES : 0;
    object *body = line ? PyByteArray_FromStringAndSize(NULL, length + slack) : NULL;
    if (!body)
        return NULL;
    PyByteArray_Resize(body, length);
    char *bytes = PyByteArray_AsString(body);
    while (filled < length && reader->next < reader->end)
        bytes[filled++] = *reader->next++;
    while (filled < length) {
        long count = read_some(reader->fd, bytes + filled, length - filled, MSG_WAITALL);
        if (count < 0) {
            Py_DecRef(body);
            return NULL;
        }
        filled += count;
    }
    return body;
}

static void export_trace_id(const char *id) {
    char *at = trace_variable + sizeof TRACE_VARIABLE - 1;
    while (*id && at < trace_variable + sizeof trace_variable - 1)
        *at++ = *id++;
    *at = '\0';
    putenv(trace_variable);
}

FUNCTION(python_receive_answer) {
    char buffer[BUFFER_BYTES];
    struct reader reader = {PyLong_AsLong(argument), buffer, buffer, buffer + BUFFER_BYTES, 0, {0}};
    object *body = read_answer(&reader);
    if (!body || reader.is_ok)
        return body;
    Py_DecRef(body);
    return Py_BuildValue("");
}

FUNCTION(python_receive_order) {
    char buffer[BUFFER_BYTES];
    struct reader reader = {PyLong_AsLong(argument), buffer, buffer, buffer + BUFFER_BYTES, 0, {0}};
    object *body;
    while ((body = read_answer(&reader)) && !reader.is_ok)
        Py_DecRef(body);
    if (!body)
        return NULL;
    const char **it = reader.headers, *id = it[REQUEST_ID];
    if (it[TRACE_ID])
        export_trace_id(it[TRACE_ID]);
    return Py_BuildValue("[ziizlzyzzN]", it[CHORE], id && after("warmup-", id), it[RESEED] != NULL,
                         id, number(it[DEADLINE]), it[ARN], it[TRACE_ID], it[TENANT_ID], it[CONTEXT],
                         body);
}

FUNCTION(python_send) {
    long fd;
    struct iovec pieces[PIECES] = {0}, *at = pieces;
    if (!_PyArg_ParseTuple_SizeT(argument, "l|s#s#s#", &fd, &at[0].iov_base, &at[0].iov_len,
                                 &at[1].iov_base, &at[1].iov_len, &at[2].iov_base, &at[2].iov_len))
        return NULL;
    for (size_t sent = 0;;) {
        while (at < pieces + PIECES && sent >= at->iov_len)
            sent -= at++->iov_len;
        if (at == pieces + PIECES)
            return Py_BuildValue("");
        at->iov_base = (char *)at->iov_base + sent;
        at->iov_len -= sent;
        long count = without_the_gil(SYS_writev, fd, at, pieces + PIECES - at, 0);
        if (count < 0)
            return NULL;
        sent = count;
    }
}
