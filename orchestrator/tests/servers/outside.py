"""The world outside: HTTPS on 443, a feed of numbers on TCP 7000, and noise on UDP 7000.

A connection to TCP 7001 is closed once no TLS handshake is under way.
"""

import contextlib
import http.server
import itertools
import json
import socket
import socketserver
import ssl
import sys
import threading
import time

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(*sys.argv[1:3])
client_randoms = []
impatience = []
shaking_hands = set()


class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        hello = self.request.recv(43, socket.MSG_PEEK | socket.MSG_WAITALL)
        if len(hello) == 43:
            client_randoms.append(hello[11:])
        shaking_hands.add(self)
        try:
            self.request = context.wrap_socket(self.request, server_side=True)
        finally:
            shaking_hands.remove(self)
        super().setup()
        orders = {impatience.pop()} if impatience else ()
        if "hang up on the next" in orders:
            self.request.settimeout(0.05)
        if "answer the next with 408" in orders:
            time.sleep(0.05)
            self.wfile.write(b"HTTP/1.1 408 Request Timeout\r\n\r\n")

    def do_POST(self):
        answer = {
            "body": self.rfile.read(int(self.headers["Content-Length"])).decode(),
            "authorization": self.headers["Authorization"],
            "token": self.headers["X-Amz-Security-Token"],
            "repeated_randoms": len(client_randoms) - len(set(client_randoms)),
        }
        if answer["body"].count(" the next"):
            impatience.append(answer["body"])
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Feed(socketserver.BaseRequestHandler):
    def handle(self):
        for number in itertools.count():
            self.request.sendall(b"%d\n" % number)
            time.sleep(0.02)


class Settled(socketserver.BaseRequestHandler):
    def handle(self):
        deadline = time.monotonic() + 5
        while shaking_hands and time.monotonic() < deadline:
            time.sleep(0.001)


class Noise(socketserver.BaseRequestHandler):
    def handle(self):
        for _ in range(3000):
            self.request[1].sendto(b"noise" * 200, self.client_address)
            time.sleep(0.02)


socketserver.BaseServer.handle_error = lambda *_: None
for server in [
    http.server.ThreadingHTTPServer(("", 443), Echo, bind_and_activate=False),
    socketserver.ThreadingTCPServer(("", 7000), Feed, bind_and_activate=False),
    socketserver.ThreadingTCPServer(("", 7001), Settled, bind_and_activate=False),
    socketserver.ThreadingUDPServer(("", 7000), Noise, bind_and_activate=False),
]:
    # The HTTP server's own would look up the host's name.
    socketserver.TCPServer.server_bind(server)
    server.server_activate()
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
with contextlib.suppress(KeyboardInterrupt):
    sys.stdin.read()
