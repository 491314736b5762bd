"""Calls a server with a client from init, and can keep a feed open between requests."""

import os
import socket
import ssl

import urllib3

SERVER = "server.test"
pool = urllib3.HTTPSConnectionPool(
    SERVER, ssl_context=ssl.create_default_context(cadata=os.environ["ROOT"]), retries=False
)
pool.request("POST", "/", body="init")
kept = {}
named_at_deploy = socket.create_connection((SERVER, 7000))


def handler(event, context):
    answer = pool.request("POST", "/", body=event["say"]).json()
    if event.get("listen"):
        if not kept:
            kept["feed"] = socket.create_connection((SERVER, 7000)).makefile()
            kept["noise"] = socket.socket(type=socket.SOCK_DGRAM)
            kept["noise"].sendto(b"start", (SERVER, 7000))
        answer["feed"] = [int(kept["feed"].readline()) for _ in range(event["listen"])]
        answer["noise"] = kept["noise"].recv(5).decode()
    return answer
