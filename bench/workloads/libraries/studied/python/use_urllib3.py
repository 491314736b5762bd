# requires: urllib3==2.8.1
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import urllib3

http = urllib3.PoolManager(retries=urllib3.Retry(3, backoff_factor=0.1), timeout=10)


class Upload(BaseHTTPRequestHandler):
    def do_POST(self):
        size = len(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"received": %d}' % size)


def handler(event, context):
    body, content_type = urllib3.encode_multipart_formdata({"report": ("report.csv", "tea,2\n")})
    with HTTPServer(("127.0.0.1", 0), Upload) as server:
        Thread(target=server.handle_request).start()
        url = f"http://127.0.0.1:{server.server_port}/reports"
        response = http.request("POST", url, body=body, headers={"Content-Type": content_type})
    return {"same": response.json(), "fresh": [content_type.split("boundary=")[1]]}
