# requires: stripe==17.2.0
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import stripe

SECRET = "dummy-webhook-secret"


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        key = self.headers["Idempotency-Key"]
        body = json.dumps({"object": "customer", "id": key, "description": form}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


client = stripe.StripeClient(
    "dummy", base_addresses={"api": "http://127.0.0.1:12111"}, max_network_retries=2
)


def handler(event, context):
    with HTTPServer(("127.0.0.1", 12111), Api) as server:
        server.timeout = 5
        thread = threading.Thread(target=server.handle_request)
        thread.start()
        customer = client.v1.customers.create({"name": "Ada"})
        thread.join()
    payload = json.dumps({"id": "evt_42", "object": "event", "type": "customer.created"})
    now = int(time.time())
    digest = hmac.new(SECRET.encode(), f"{now}.{payload}".encode(), "sha256").hexdigest()
    received = client.construct_event(payload, f"t={now},v1={digest}", SECRET)
    return {"same": [customer.description, received.type], "fresh": [customer.id]}
