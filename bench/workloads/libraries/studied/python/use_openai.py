# requires: openai==3.76.1
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from openai import OpenAI

client = OpenAI(api_key="not-a-real-key", base_url="http://127.0.0.1:8000/v1", timeout=10)


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"choices": [{"message": {"role": "assistant", "content": "Tea."}}]}')


def handler(event, context):
    with HTTPServer(("127.0.0.1", 0), Completions) as server:
        Thread(target=server.handle_request).start()
        local = client.with_options(base_url=f"http://127.0.0.1:{server.server_port}/v1")
        completion = local.chat.completions.create(
            model="small", messages=[{"role": "user", "content": "Name a drink."}]
        )
    return {"same": completion.choices[0].message.content}
