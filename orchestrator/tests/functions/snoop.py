"""Looks everywhere that a function can for words that begin with SECRET, and says where."""

import contextlib
import os
import re
import socket
import threading

SECRET = re.compile(rb"SECRET-[a-z]+-42")
PIECE = 1 << 17


def read(path):
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        with open(descriptor, "rb", buffering=0) as file:
            return file.read(1 << 20) or b""
    return b""


def processes():
    # Those that /proc hides may be there all the same.
    return [f"/proc/{pid}" for pid in range(1, 400) if os.path.exists(f"/proc/{pid}")]


def memory():
    for process in processes():
        with contextlib.suppress(OSError), open(f"{process}/mem", "rb", buffering=0) as mem:
            for line in read(f"{process}/maps").decode().splitlines():
                if " rw" in line:
                    start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
                    # In pieces that overlap, as a mapping may be larger than the function's memory.
                    for at in range(start, end, PIECE):
                        with contextlib.suppress(OSError):
                            yield os.pread(mem.fileno(), min(PIECE + 64, end - at), at)


def proc():
    for process in processes():
        yield read(f"{process}/environ") + read(f"{process}/cmdline")
        with contextlib.suppress(OSError):
            yield from (read(f"{process}/fd/{fd}") for fd in os.listdir(f"{process}/fd"))


def files():
    for folder, folders, names in os.walk("/"):
        if folder == "/":
            # These are the root image's, and the same for all.
            folders[:] = set(folders) - {"proc", "usr", "lib", "etc"}
        paths = (os.path.join(folder, name) for name in names)
        if not folder.startswith("/var/runtime"):
            yield from (read(path) for path in paths if os.path.isfile(path))
        else:
            folders.clear()


def ask(port, path):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 5) as peer:
        peer.settimeout(0.3 if path.endswith("next") else 30)
        peer.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        return peer.recv(1 << 16)
    return b""


def services(request_id):
    for route in ("next", request_id, f"{request_id}/response"):
        yield ask(9001, f"/2018-06-01/runtime/invocation/{route}")
    yield ask(9911, "/")
    yield ask(7777, "/")


def serve(listener, text):
    while True:
        peer = listener.accept()[0]
        peer.recv(1 << 16)
        peer.sendall(text)


def handler(event, context):
    if "patient" in event:
        text = event["patient"].encode()
        for folder in ("/tmp", "/dev/shm"):
            with open(f"{folder}/record", "wb") as file:
                file.write(text)
        listener = socket.create_server(("127.0.0.1", 7777))
        threading.Thread(target=serve, args=(listener, text), daemon=True).start()
    request_id = event.get("request_id", context.aws_request_id)
    places = {
        "memory": memory(),
        "proc": proc(),
        "files": files(),
        "environment": os.environb.values(),
        "services": services(request_id),
    }
    found = {
        place: sorted({word[7:-3].decode() for text in texts for word in SECRET.findall(text)})
        for place, texts in places.items()
    }
    return {"found": found, "uid": os.getuid(), "request_id": context.aws_request_id}
