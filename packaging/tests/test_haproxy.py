"""A real HAProxy, with the shipped file, before mock hosts on loopback."""

import http.client
import json
import os
import re
import socket
import struct
import threading
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

from support import PACKAGING, find_haproxy, free_port, start, wait_until

CONFIG = PACKAGING / "haproxy/haproxy.cfg"
NAMES = [f"name-{number}" for number in range(120)]
STATES = "arn:aws:states:us-east-1:000000000000"


def setUpModule():
    find_haproxy()


class Handler(BaseHTTPRequestHandler):
    """Answers with its host's address. `X-Mock` asks it to `hold`, `stream` or `crash`."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        host, mode = self.server, self.headers["X-Mock"]
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.path != "/healthz":
            host.seen.append((self.path, self.headers, body))
        if mode == "crash":
            self.close_connection = True
            return
        if mode == "hold":
            host.release.wait(20)
        self.send_response(503 if mode == "fail" else 200)
        self.send_header("X-Host", host.address)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if mode == "stream":
            self.wfile.write(b"6\r\nfirst\n\r\n")
            with suppress(ConnectionError):
                self.rfile.read(1)
            host.hung_up.set()
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


class Host(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, ip="127.0.0.1", port=0):
        super().__init__((ip, port), Handler)
        self.address = f"{ip}:{self.server_address[1]}"
        self.seen, self.release, self.hung_up = [], threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        # The base class would ask DNS for the address's name.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def handle_error(self, *_):
        """Health checks end with a reset."""

    def stop(self):
        self.release.set()
        self.shutdown()
        self.server_close()


class Proxy:
    def __init__(self, test, **variables):
        self.port, self.status_port = free_port(), free_port()
        variables["FCFAAS_BIND"] = f"127.0.0.1:{self.port}"
        variables["FCFAAS_STATUS_BIND"] = f"127.0.0.1:{self.status_port}"
        command = [find_haproxy(), "-db", "-f", CONFIG]
        start(test.addCleanup, command, lambda: self.status("/ready")[0] == 200, variables)

    def status(self, path):
        with closing(http.client.HTTPConnection("127.0.0.1", self.status_port, 10)) as client:
            client.request("GET", path)
            response = client.getresponse()
            return response.status, response.read().decode()

    def hosts_up(self):
        pattern = r'haproxy_backend_active_servers\{proxy="home"\} (\d+)'
        return int(re.search(pattern, self.status("/metrics")[1])[1])

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, 20))

    def send(self, method, path, body=None, headers=None):
        with self.connect() as client:
            client.request(method, path, body, headers or {})
            response = client.getresponse()
            response.body = response.read()
            return response

    def host_of(self, *request):
        response = self.send(*request)
        assert response.status == 200, (request[:2], response.status)
        return response.headers["X-Host"]

    def homes(self):
        return {name: self.host_of(*invoke(name)) for name in NAMES}


def invoke(name, **headers):
    headers = {key.replace("_", "-"): value for key, value in headers.items()}
    return "POST", f"/2015-03-31/functions/{name}/invocations", "{}", headers


def states(operation, mock="", **fields):
    headers = {"X-Amz-Target": f"AWSStepFunctions.{operation}", "X-Mock": mock}
    return "POST", "/", json.dumps(fields), headers


def forms_of(name):
    """Requests that all concern `name`."""
    whole = f"arn:aws:lambda:eu-west-1:000000000000:function:{name}"
    spellings = [name, f"{name}:7", f"{name}:$LATEST", f"{name}+ann", f"{name}+ann:live"]
    spellings += [f"000000000000:function:{name}", whole, f"{whole}:live", f"{whole}+ann:live"]
    for text in spellings:
        yield invoke(text)
        yield invoke(quote(text, safe=""))
    yield invoke("".join(f"%{byte:02x}" for byte in name.encode()))
    yield invoke(name, X_Amz_Invocation_Type="Event")
    yield "POST", f"/2015-03-31/functions/{name}/invocations?Qualifier=a/b"
    yield "POST", f"/2021-11-15/functions/{name}/response-streaming-invocations"
    yield "POST", "/2015-03-31/functions", json.dumps({"Role": "any", "FunctionName": whole})
    yield "POST", "/2015-03-31/functions/", json.dumps({"FunctionName": name, "Code": "x" * 10**6})
    yield "GET", f"/2015-03-31/functions/{name}"
    yield "GET", f"/2017-03-31/tags/{quote(whole, safe='')}"
    yield "PUT", f"/2019-09-30/functions/{name}/provisioned-concurrency"
    yield "PUT", f"/fcfaas/v1/functions/{name}"
    yield "GET", f"/fcfaas/v1/functions/{name}%2Bann/logs?follow=true"
    yield "DELETE", f"/fcfaas/v1/functions/{name}/events/failed"
    yield "POST", f"/fcfaas/v1/workflows/{name}+ann/run"
    yield "GET", f"/fcfaas/v1/urls/{name}"
    yield "GET", f"/fcfaas/v1/urls/{name}/items/1?tag=a"
    yield "GET", "/fcfaas/v1/functions/other", None, {"Host": f"{name}.lambda-url.localhost:9000"}
    machine = f"{STATES}:stateMachine:{name}"
    decoy = json.dumps({"stateMachineArn": f"{STATES}:stateMachine:other"})
    yield states("CreateStateMachine", definition="{}", name=name)
    yield states("StartExecution", name="other", input=decoy, stateMachineArn=machine)
    yield states("StartExecution", input=json.dumps(["ab"] * 43_690), stateMachineArn=machine)
    yield states("StartExecution", stateMachineArn=machine, input="1" * 2 * 10**6)
    yield states("StartSyncExecution", stateMachineArn=f"{machine}+ann")
    yield states("ListExecutions", maxResults=5, stateMachineArn=machine)
    yield states("TagResource", tags=[{"key": "name"}], resourceArn=machine)
    yield states("DescribeExecution", executionArn=f"{STATES}:execution:{name}:first")
    yield states("StopExecution", executionArn=f"{STATES}:execution:{name}+ann:first")
    yield states("GetExecutionHistory", executionArn=f"{STATES}:express:{name}:first:1234")
    # As .NET escapes a plus.
    method, path, body, headers = states("ListExecutions", stateMachineArn=f"{machine}+ann")
    yield method, path, body.replace("+", "\\u002B"), headers


class PlainHosts(unittest.TestCase):
    def setUp(self):
        self.hosts = [Host() for _ in range(3)]
        for host in self.hosts:
            self.addCleanup(host.stop)
        variables = {f"FCFAAS_HOST_{n}": host.address for n, host in enumerate(self.hosts, 1)}
        self.proxy = Proxy(self, **variables)

    def seen(self):
        return [request for host in self.hosts for request in host.seen]

    def hosts_of_many_at_once(self, request):
        count = 30
        for host in self.hosts:
            host.seen.clear()
            host.release.clear()
        with ThreadPoolExecutor(count) as pool:
            answers = [pool.submit(self.proxy.host_of, *request) for _ in range(count)]
            wait_until(lambda: len(self.seen()) == count)
            for host in self.hosts:
                host.release.set()
            return Counter(answer.result() for answer in answers)

    def test_all_forms_of_a_name_reach_one_host(self):
        # With so many names, a form that was hashed wrongly cannot be right by luck.
        for name in [*NAMES[:8], "function", "Mixed_Case"]:
            home = self.proxy.host_of(*invoke(name))
            for request in forms_of(name):
                self.assertEqual(self.proxy.host_of(*request), home, f"{request!s:.200}")

    def test_names_spread_over_the_hosts(self):
        shares = Counter(self.proxy.homes().values())
        for host in self.hosts:
            self.assertGreater(shares[host.address], len(NAMES) / 5, shares)

    def test_a_lost_host_moves_only_its_names_and_gets_them_back(self):
        before, lost = self.proxy.homes(), self.hosts[1]
        lost.stop()
        unnoticed = self.proxy.homes()
        wait_until(lambda: self.proxy.hosts_up() == 2)
        moved = {name for name, home in self.proxy.homes().items() if home != before[name]}
        self.assertEqual(moved, {name for name in NAMES if before[name] == lost.address})
        self.assertEqual(moved, {name for name in NAMES if unnoticed[name] != before[name]})
        self.addCleanup(Host(*lost.server_address).stop)
        wait_until(lambda: self.proxy.hosts_up() == 3)
        self.assertEqual(self.proxy.homes(), before)

    def test_a_request_that_was_sent_is_never_sent_again(self):
        self.assertEqual(self.proxy.send(*invoke("once", X_Mock="crash")).status, 502)
        self.assertEqual(self.proxy.send(*invoke("once", X_Mock="fail")).status, 503)
        self.assertEqual(len(self.seen()), 2)

    def test_a_hot_function_spreads_and_then_goes_home(self):
        home = self.proxy.host_of(*invoke("hot"))
        for request in [
            invoke("hot", X_Mock="hold"),
            ("GET", "/fcfaas/v1/urls/hot/", None, {"X-Mock": "hold"}),
            states("StartSyncExecution", "hold", stateMachineArn=f"{STATES}:stateMachine:hot"),
        ]:
            shares = self.hosts_of_many_at_once(request)
            self.assertEqual(len(shares), 3, shares)
            self.assertEqual(shares.most_common(1)[0][0], home, shares)
        self.assertEqual({self.proxy.host_of(*invoke("hot")) for _ in range(20)}, {home})

    def test_only_requests_that_wait_for_a_result_spread(self):
        home = self.proxy.host_of(*invoke("hot"))
        for request in [
            invoke("hot", X_Mock="hold", X_Amz_Invocation_Type="Event"),
            ("GET", "/fcfaas/v1/functions/hot/logs", None, {"X-Mock": "hold"}),
            states("StartExecution", "hold", stateMachineArn=f"{STATES}:stateMachine:hot"),
            states("DescribeExecution", "hold", executionArn=f"{STATES}:execution:hot:first"),
        ]:
            self.assertEqual(list(self.hosts_of_many_at_once(request)), [home], request)

    def test_an_execution_whose_name_comes_late_goes_to_any_host(self):
        late = {"input": "1" * 530_000, "stateMachineArn": f"{STATES}:stateMachine:late"}
        self.assertEqual(self.proxy.send(*states("StartExecution", **late)).status, 200)

    def test_what_is_signed_arrives_unchanged(self):
        path = "/2015-03-31/functions/a%3ab%2Bc//../invocations?b=%2f&a=+"
        headers = {"Host": "Sync-Faas.example:80", "Authorization": "a, b", "X-Amz-Date": "1"}
        body = os.urandom(6 << 20)
        self.proxy.host_of("POST", path, body, headers)
        [(got_path, got_headers, got_body)] = self.seen()
        self.assertEqual(got_path, path)
        self.assertEqual({key: got_headers[key] for key in headers}, headers)
        self.assertTrue(got_body == body)

    def test_a_stream_flows_before_its_end_and_a_hang_up_reaches_the_host(self):
        with self.proxy.connect() as client:
            client.request("GET", "/fcfaas/v1/functions/a/logs", headers={"X-Mock": "stream"})
            with client.getresponse() as response:
                self.assertEqual(response.readline(), b"first\n")
        wait_until(lambda: any(host.hung_up.is_set() for host in self.hosts))


class NameServer:
    """Answers every query with the addresses in `ips`, as for a headless Service."""

    def __init__(self, test, ips):
        self.ips = ips
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        test.addCleanup(self.socket.close)
        self.socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.socket.getsockname()[1]}"
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with suppress(OSError):
            while True:
                query, client = self.socket.recvfrom(512)
                question, ips = query[12 : query.index(0, 12) + 5], self.ips
                reply = query[:2] + struct.pack("!5H", 0x8180, 1, len(ips), 0, 0) + question
                for ip in ips:
                    reply += struct.pack("!3HIH", 0xC00C, 1, 1, 5, 4) + socket.inet_aton(ip)
                self.socket.sendto(reply, client)


class DiscoveredHosts(unittest.TestCase):
    def setUp(self):
        self.ips, self.port = ["127.0.0.11", "127.0.0.12", "127.0.0.13"], free_port()
        for ip in self.ips:
            self.addCleanup(Host(ip, self.port).stop)

    def discover(self, ips):
        dns = NameServer(self, ips)
        name = f"hosts.fcfaas.test:{self.port}"
        proxy = Proxy(self, FCFAAS_DISCOVER=name, FCFAAS_NAMESERVER=dns.address)
        wait_until(lambda: proxy.hosts_up() == len(ips))
        return proxy, dns

    def test_hosts_are_found_and_one_that_leaves_dns_gets_no_more(self):
        proxy, dns = self.discover(self.ips)
        before, gone = proxy.homes(), f"{self.ips[0]}:{self.port}"
        self.assertEqual(len(set(before.values())), 3)
        dns.ips = self.ips[1:]
        wait_until(lambda: proxy.hosts_up() == 2)
        moved = {name for name, home in proxy.homes().items() if home != before[name]}
        self.assertEqual(moved, {name for name in NAMES if before[name] == gone})

    def test_hundreds_of_hosts_are_found(self):
        ips = [f"127.0.{1 + number // 200}.{1 + number % 200}" for number in range(300)]
        proxy, dns = self.discover(self.ips)
        dns.ips = ips
        pattern = r'haproxy_server_status\{proxy="home",[^}]*state="MAINT"\} 0'
        wait_until(lambda: len(re.findall(pattern, proxy.status("/metrics")[1])) == len(ips))

    def test_proxies_agree_in_whatever_order_they_found_the_hosts(self):
        find_haproxy("3.0", "that Kubernetes' routers agree")
        first, _ = self.discover(self.ips)
        second, dns = self.discover(self.ips[2:])
        # The last of them takes over a slot that had another address.
        for ips in [self.ips[1:], self.ips[1:2], self.ips[:2], self.ips]:
            dns.ips = ips
            wait_until(lambda ips=ips: second.hosts_up() == len(ips))
        self.assertEqual(first.homes(), second.homes())
