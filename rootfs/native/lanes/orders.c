// The lanes' half of `guest-agent/src/workflow/lanes/link.rs`.
//
// The end of a reply is sent only once its lane has let go of the interpreter's lock, so that the
// next lane never waits for that.

#include "lanes.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

// So little JSON costs less than the question for it would, and so goes with the result.
#define SHORT_BYTES 1024

enum order_kind { RUN, WRITE, REST };
enum reply_kind { OPENED, RETURNED, RAISED, WRITTEN, RESTED };
enum event_form { OBJECT, TEXT, FILE_OF_TEXT };

struct order {
    unsigned kind, released_bytes, extra_bytes, text_bytes;
    struct held *event;
    long deadline_ms;
    char request_id[36];
    // The results to release; the trace id, a newline and the client context; and the event's JSON.
    char rest[60 * 1024];
};

struct reply {
    unsigned kind, has_work;
    struct held *result;
    long length, text_bytes;
};

// Only one order is open at a time, so all lanes share these.
static struct order order;
static char buffer[BUFFER_BYTES];
static struct writer out = {.buffer = buffer};

static void put_head(struct reply head) { put(&out, (const char *)&head, sizeof head); }

// Returns the descriptor that came with the order, or -1.
static int send_and_receive(int socket) {
    struct {
        struct cmsghdr head;
        int fd;
    } attached;
    struct iovec into = {&order, sizeof order};
    struct msghdr message = {.msg_iov = &into, .msg_iovlen = 1, .msg_control = &attached,
                             .msg_controllen = sizeof attached};
    long used = out.used, received;
    out.used = 0;
    void *thread = PyEval_SaveThread();
    write_all(out.fd, buffer, used);
    do
        received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    while (received < 0 && errno == EINTR);
    // An event's file that is lost must not pass for an empty event.
    if (received <= 0 || message.msg_flags & MSG_CTRUNC)
        _exit(1);
    PyEval_RestoreThread(thread);
    return message.msg_controllen ? attached.fd : -1;
}

FUNCTION(orders_set_pipe) {
    out.fd = (int)PyLong_AsLong(argument);
    return Py_BuildValue("");
}

FUNCTION(orders_next) {
    int file, socket = (int)PyLong_AsLong(argument);
    while (file = send_and_receive(socket), order.kind == WRITE) {
        put_head((struct reply){WRITTEN, 0, order.event, order.text_bytes, order.text_bytes});
        held_write(order.event, &out);
    }
    if (order.kind == REST)
        return Py_BuildValue("");
    const char *at = order.rest;
    for (struct held *spent; at < order.rest + order.released_bytes; at += sizeof spent) {
        __builtin_memcpy(&spent, at, sizeof spent);
        held_release(spent);
    }
    const char *text = at + order.extra_bytes, *context = at;
    while (*context++ != '\n')
        continue;
    int form = order.event ? OBJECT : file < 0 ? TEXT : FILE_OF_TEXT;
    object *event = form == OBJECT ? held_rebuild(order.event)
                    : form == TEXT ? PyBytes_FromStringAndSize(text, order.text_bytes)
                                   : PyLong_FromLong(file);
    return _Py_BuildValue_SizeT("[s#ly#s#iN]", order.request_id, (long)sizeof order.request_id,
                                order.deadline_ms, at, context - 1 - at, context, text - context,
                                form, event);
}

FUNCTION(orders_reply_by_reference) {
    object *result;
    int is_ascii, has_work;
    long length;
    if (!_PyArg_ParseTuple_SizeT(argument, "Opp", &result, &is_ascii, &has_work))
        return NULL;
    struct held *held = held_create(result, is_ascii, &length);
    if (held) {
        put_head((struct reply){RETURNED, has_work, held, length, length <= SHORT_BYTES ? length : 0});
        if (length <= SHORT_BYTES)
            held_write(held, &out);
    }
    return PyLong_FromLong(held != NULL);
}

FUNCTION(orders_reply) {
    int kind, has_work;
    const char *text;
    long length;
    if (!_PyArg_ParseTuple_SizeT(argument, "ips#", &kind, &has_work, &text, &length))
        return NULL;
    long sent = length <= MAX_PAYLOAD_BYTES ? length : 0;
    put_head((struct reply){kind, has_work, NULL, length, sent});
    put(&out, text, sent);
    // No lane sends this one.
    if (kind == OPENED) {
        out.used = 0;
        write_all(out.fd, buffer, sizeof(struct reply));
    }
    return Py_BuildValue("");
}
