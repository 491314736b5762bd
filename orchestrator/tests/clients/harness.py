"""What the tests of triggers share: moto, the daemon, and a function whose answers a test gives.

The scenario that runs a script kills and starts the daemon when the script asks.
"""

import contextlib
import io
import json
import logging
import os
import queue
import subprocess
import sys
import threading
import time
import unittest
import urllib.request
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError
from moto.server import ThreadedMotoServer

MOTO = os.environ["MOTO"]
CONFIG = Config(retries={"total_max_attempts": 1}, read_timeout=600)
ROLE = "arn:aws:iam::123456789012:role/any"
# An emulated guest's first start is slow.
PATIENCE = 90 if os.environ["BACKEND"] == "process" else 900
WITNESS_PORT = 5001
WITNESS = f"""import json, socket
def handler(event, context):
    body = json.dumps([context.function_name, context.aws_request_id, event]).encode()
    with socket.create_connection(("host.fcfaas.internal", {WITNESS_PORT})) as test:
        test.sendall(b"POST / HTTP/1.0\\r\\nContent-Length: %d\\r\\n\\r\\n" % len(body) + body)
        answer = json.loads(test.makefile("rb").read().split(b"\\r\\n\\r\\n", 1)[1])
    if answer == "raise":
        raise ValueError("it went wrong")
    return answer
"""


class Call:
    """One run of a witness function, which waits until it is answered."""

    def __init__(self, function, request_id, event):
        self.function, self.request_id, self.event = function, request_id, event
        self.answers = queue.Queue()

    def answer(self, result=None):
        self.answers.put(result)
        return self

    def bodies(self):
        return [it["body"] for it in self.event["Records"]]

    def fail(self, *bodies):
        failed = [it for it in self.event["Records"] if it["body"] in bodies]
        return self.answer(
            {"batchItemFailures": [{"itemIdentifier": it["messageId"]} for it in failed]}
        )


CALLS = queue.Queue()


class Witness(BaseHTTPRequestHandler):
    def do_POST(self):
        call = Call(*json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        CALLS.put(call)
        answer = json.dumps(call.answers.get()).encode()
        # The daemon may have been killed meanwhile.
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + answer)


def start_servers():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", urlsplit(MOTO).port, verbose=False)
    server.start()
    witness = ThreadingHTTPServer(("127.0.0.1", WITNESS_PORT), Witness)
    threading.Thread(target=witness.serve_forever, daemon=True).start()


def main():
    """Exits at once, as moto's server would wait for the daemon's long polls."""
    start_servers()
    result = unittest.main(exit=False, failfast=True).result
    for log in Path(os.environ["STATE"]).glob("logs/*") if not result.wasSuccessful() else []:
        print(log.name, log.read_text()[-3000:], sep="\n", file=sys.stderr)
    os._exit(0 if result.wasSuccessful() and result.testsRun else 1)


def order(what):
    """Has the daemon `kill`ed, `stop`ped or `start`ed."""
    print(what, flush=True)
    os.environ["FCFAAS_ENDPOINT"] = input()


def moto(service):
    return boto3.client(service, endpoint_url=MOTO, config=CONFIG)


def daemon(service, key=()):
    endpoint = os.environ["FCFAAS_ENDPOINT"]
    session = boto3.Session(*key) if key else boto3
    return session.client(service, endpoint_url=endpoint, config=CONFIG)


def run_fcfaas(*words):
    return subprocess.run(
        [os.environ["FCFAAS"], *words], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )


def fcfaas(*words, status=0):
    done = run_fcfaas(*words)
    assert done.returncode == status, done
    return done.stderr if status else done.stdout.strip()


def metric(name, *labels):
    """The sum of the series that have all `labels`."""
    with urllib.request.urlopen(os.environ["FCFAAS_ENDPOINT"] + "/metrics") as page:
        lines = [
            it for it in page.read().decode().splitlines() if it.startswith(f"fcfaas_{name}{{")
        ]
    return sum(float(it.split()[-1]) for it in lines if all(f'"{label}"' in it for label in labels))


def until(holds):
    """Waits for `holds` to give something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.1)
    return found


def zipped(source):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("app.py", source)
    return {"ZipFile": archive.getvalue()}


def create_witness(name, key=(), **fields):
    api = daemon("lambda", key)
    made = api.create_function(
        FunctionName=name,
        Runtime="python3.11",
        Handler="app.handler",
        Code=zipped(WITNESS),
        **{
            "Role": ROLE,
            "Timeout": 300,
            "Tags": {"fcfaas:network": f"host:{WITNESS_PORT}"},
            **fields,
        },
    )
    until(lambda: api.get_function_configuration(FunctionName=name)["State"] == "Active")
    return made["FunctionArn"]


class Queue:
    def __init__(self, name, **attributes):
        self.api = moto("sqs")
        if name.endswith(".fifo"):
            attributes |= {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
        attributes = {key: str(it) for key, it in attributes.items()}
        self.url = self.api.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
        self.arn = self.attributes()["QueueArn"]

    @classmethod
    def named(cls, name):
        """A queue that exists already."""
        found = cls.__new__(cls)
        found.api = moto("sqs")
        found.url = found.api.get_queue_url(QueueName=name)["QueueUrl"]
        return found

    def attributes(self):
        return self.api.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])[
            "Attributes"
        ]

    def __len__(self):
        found = self.attributes()
        return sum(int(found[f"ApproximateNumberOfMessages{it}"]) for it in ["", "NotVisible"])

    def send(self, *bodies, **fields):
        for body in bodies:
            self.api.send_message(QueueUrl=self.url, MessageBody=body, **fields)

    def take(self):
        def receive():
            wanted = {"MessageAttributeNames": ["All"], "WaitTimeSeconds": 5}
            return self.api.receive_message(QueueUrl=self.url, **wanted).get("Messages")

        [message] = until(receive)
        self.api.delete_message(QueueUrl=self.url, ReceiptHandle=message["ReceiptHandle"])
        return message


class Case(unittest.TestCase):
    def queue(self, suffix="", **attributes):
        return Queue(self._testMethodName[:60] + suffix, **attributes)

    def call(self):
        return CALLS.get(timeout=PATIENCE)

    def assertNoCall(self, seconds=1):
        with self.assertRaises(queue.Empty):
            self.fail(f"the function got {CALLS.get(timeout=seconds).event}")

    def refused(self, code, words, call, **fields):
        with self.assertRaises(ClientError) as caught:
            call(**fields)
        error = caught.exception.response["Error"]
        self.assertEqual(error["Code"], f"{code}Exception", error)
        self.assertIn(words, error["Message"])
