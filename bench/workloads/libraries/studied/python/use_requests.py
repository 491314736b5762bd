# requires: requests==2.34.2
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import requests

session = requests.Session()
session.headers["User-Agent"] = "orders/1.0"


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
        response = session.post(url, files={"report": ("report.csv", "tea,2\n")}, timeout=10)
    response.raise_for_status()
    boundary = response.request.headers["Content-Type"].split("boundary=")[1]
    return {"same": response.json(), "fresh": [boundary]}
