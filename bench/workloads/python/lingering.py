#!/usr/bin/env python3
"""A custom runtime that works on for some seconds after each answer."""

import http.client
import os
import time

while True:
    api = http.client.HTTPConnection(os.environ["AWS_LAMBDA_RUNTIME_API"])
    api.request("GET", "/2018-06-01/runtime/invocation/next")
    event = api.getresponse()
    event.read()
    request_id = event.getheader("Lambda-Runtime-Aws-Request-Id")
    api.request("POST", f"/2018-06-01/runtime/invocation/{request_id}/response", "0")
    api.getresponse().read()
    time.sleep(5)
