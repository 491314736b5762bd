# requires: httpx==0.29.0
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx

client = httpx.Client(headers={"User-Agent": "orders/1.0"}, timeout=10)


class Upload(BaseHTTPRequestHandler):
    def do_POST(self):
        size = len(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"received": %d}' % size)


def handler(event, context):
    with HTTPServer(("127.0.0.1", 0), Upload) as server:
        Thread(target=server.handle_request).start()
        url = f"http://127.0.0.1:{server.server_port}/reports"
        response = client.post(url, files={"report": ("report.csv", b"tea,2\n")})
    response.raise_for_status()
    boundary = response.request.headers["Content-Type"].split("boundary=")[1]
    return {"same": response.json(), "fresh": [boundary]}
