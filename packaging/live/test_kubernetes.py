"""The manifests on a live cluster, under load through an update, a drain and the loss of a pod."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import threading
import time
import unittest

from cluster import ADDRESS, BUCKET, CREDENTIALS, S3_PORT, LiveCluster
from debian import CHECKOUT, package, run
from images import build_images
from support import PACKAGING, wait_until

ARN = "arn:aws:states:us-east-1:000000000000"
FUNCTION = "def handler(event, context):\n    return event\n"
# It is still waiting when a fault comes soon after its start.
MACHINE = {
    "StartAt": "wait",
    "States": {
        "wait": {"Type": "Wait", "SecondsPath": "$.seconds", "Next": "echo"},
        "echo": {"Type": "Task", "Resource": "echo", "End": True},
    },
}
HOSTS = "--selector=app.kubernetes.io/component=host"
PATIENCE = 1200


def say(text):
    print(time.strftime("%T"), text, file=sys.stderr)


class Load(threading.Thread):
    """One client that sends a request every half second, and never retries."""

    def __init__(self, call):
        super().__init__(daemon=True)
        self.call, self.is_over = call, threading.Event()
        self.sent, self.failures, self.wrong = 0, [], []

    def run(self):
        while not self.is_over.wait(0.5):
            self.sent += 1
            status, body = self.call("2015-03-31/functions/echo/invocations", self.sent)
            if status != 200:
                self.failures.append((status, body))
            elif body != str(self.sent):
                self.wrong.append(body)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.is_over.set()
        self.join()
        say(f"{len(self.failures)} of {self.sent} requests failed: {self.failures[:3]}")


class OnALiveCluster(unittest.TestCase):
    def kubectl(self, *words):
        done = self.cluster.kubectl("--namespace=fcfaas", *words, seconds=PATIENCE)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def pods(self):
        return json.loads(self.kubectl("get", "pods", HOSTS, "--output=json"))["items"]

    def fcfaas(self, *words):
        variables = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": CREDENTIALS[0],
            "AWS_SECRET_ACCESS_KEY": CREDENTIALS[1],
            **self.client_settings,
        }
        program = package().parent / "release/fcfaas"
        return run(program, *words, env=variables, cwd=self.manifests)

    def call(self, path, body, *flags):
        curl = ["curl", "--silent", "--max-time", "300", "--write-out", "\n%{http_code}"]
        curl += ["--aws-sigv4", "aws:amz:us-east-1:lambda", "--user", self.key, *flags]
        url = f"{self.client_settings['FCFAAS_ENDPOINT']}/{path}"
        said = subprocess.run([*curl, "--json", json.dumps(body), url], capture_output=True)
        text, _, status = said.stdout.decode().rpartition("\n")
        return int(status), text

    def states(self, operation, **fields):
        status, body = self.call("", fields, "-H", f"x-amz-target: AWSStepFunctions.{operation}")
        self.assertEqual(status, 200, body)
        return json.loads(body)

    def install(self):
        """Follows docs/kubernetes.md, on smaller nodes and with the local bucket."""
        for name in ["kubernetes", "haproxy"]:
            shutil.copytree(PACKAGING / name, self.cluster.folder / name)
        self.manifests = self.cluster.folder / "kubernetes"
        for name, old, new in [
            ("fcfaas.toml", "my-fcfaas-bucket", BUCKET),
            ("fcfaas.toml", '# endpoint = "https://s3.example', 'endpoint = "http://{S3}'),
            ("hosts.yaml", 'cpu: "2"', 'cpu: "1"'),
            ("hosts.yaml", "8Gi", "3Gi"),
        ]:
            text = (self.manifests / name).read_text()
            self.assertIn(old, text)
            text = text.replace(old, new.format(S3=f"{ADDRESS}:{S3_PORT}"))
            (self.manifests / name).write_text(text)
        (self.manifests / "bucket.key").write_text(secrets.token_hex(32))
        self.client_settings = {}
        create = ["key", "create", "--operator", "--json", "--config=fcfaas.toml"]
        key = json.loads(self.fcfaas(*create, f"--state-dir={self.cluster.folder}/keys"))
        self.kubectl("apply", "--filename", self.manifests / "namespace.yaml")
        secret = [
            "create",
            "secret",
            "generic",
            "bucket",
            f"--from-file={self.manifests}/bucket.key",
        ]
        secret += [f"--from-literal=AWS_ACCESS_KEY_ID={CREDENTIALS[0]}"]
        self.kubectl(*secret, f"--from-literal=AWS_SECRET_ACCESS_KEY={CREDENTIALS[1]}")
        self.kubectl("apply", "--kustomize", self.manifests)
        self.wait_for_pods()
        address = self.kubectl("get", "service", "fcfaas", "--output=jsonpath={.spec.clusterIP}")
        self.key = f"{key['AccessKeyId']}:{key['SecretAccessKey']}"
        self.client_settings = {
            "FCFAAS_ACCESS_KEY_ID": key["AccessKeyId"],
            "FCFAAS_SECRET_ACCESS_KEY": key["SecretAccessKey"],
            "FCFAAS_ENDPOINT": f"http://{address}:9001",
        }

    def wait_for_pods(self):
        for name in ["hosts", "router"]:
            self.kubectl("rollout", "status", f"deployment/{name}")

    def busy_pod(self, name):
        """The pod that has an instance of the function or workflow."""

        def has_instance(pod):
            endpoint = f"--endpoint=http://{pod['status']['podIP']}:9001"
            listed = json.loads(self.fcfaas("ps", "--json", endpoint))
            return any(it["function"].endswith(name) and it["activity"] == "busy" for it in listed)

        return next(filter(has_instance, self.pods()), None)

    def start_execution(self, name, seconds):
        fields = {"stateMachineArn": f"{ARN}:stateMachine:flow", "name": name}
        self.states("StartExecution", input=json.dumps({"seconds": seconds}), **fields)
        wait_until(lambda: self.busy_pod("flow"), PATIENCE, pause=1)
        return self.busy_pod("flow")

    def check_execution(self, name, seconds):
        def describe():
            return self.states("DescribeExecution", executionArn=f"{ARN}:execution:flow:{name}")

        wait_until(lambda: describe()["status"] != "RUNNING", PATIENCE, pause=2)
        self.assertEqual(json.loads(describe().get("output", "null")), {"seconds": seconds})

    def show_state(self):
        for words in [["get", "pods,nodes,events", "--output=wide"], ["logs", HOSTS, "--tail=30"]]:
            say(self.cluster.kubectl("--namespace=fcfaas", *words).stdout)

    def test_it_serves_through_an_update_a_drain_and_the_loss_of_a_pod(self):
        images = build_images()
        say("starting the cluster")
        self.cluster = LiveCluster(self.addCleanup, images)
        self.addCleanup(self.show_state)
        say("installing")
        self.install()
        say("deploying through the Service")
        (self.manifests / "app.py").write_text(FUNCTION)
        (self.manifests / "flow.json").write_text(json.dumps(MACHINE))
        self.fcfaas("deploy", "echo", "app.py", "--timeout=120")
        self.fcfaas("workflow", "deploy", "flow", "flow.json")

        say("a rolling update")
        pod, before = self.start_execution("updated", 60), self.pods()
        inside = 'cat $(grep -l "^firecracker" /proc/[0-9]*/comm | sed s/comm/cgroup/)'
        cgroups = self.kubectl("exec", pod["metadata"]["name"], "--", "sh", "-c", inside).split()
        self.assertTrue(cgroups and all(pod["metadata"]["uid"] in it for it in cgroups), cgroups)
        with Load(self.call) as load:
            self.kubectl("rollout", "restart", "deployment/hosts", "deployment/router")
            self.wait_for_pods()
            self.check_execution("updated", 60)
        self.assertEqual(load.failures + load.wrong, [])
        self.assertFalse([it for it in self.pods() if it in before])

        say("the loss of a pod, with its disk")
        pod = self.start_execution("lost", 30)
        with Load(self.call) as load:
            crash = (
                "kill -STOP $(pidof fcfaas); rm -rf /var/lib/fcfaas/*; kill -KILL $(pidof fcfaas)"
            )
            name = pod["metadata"]["name"]
            self.cluster.kubectl("--namespace=fcfaas", "exec", name, "--", "sh", "-c", crash)
            self.kubectl("delete", "pod", name)
            self.check_execution("lost", 30)
            self.wait_for_pods()
        # Only the request that was in flight may fail.
        self.assertTrue(len(load.failures) <= 1 and not load.wrong)

        say("a node's drain")
        node = self.start_execution("drained", 45)["spec"]["nodeName"]
        with Load(self.call) as load:
            self.kubectl("drain", node)
            self.assertNotIn(node, [it["spec"].get("nodeName") for it in self.pods()])
            self.check_execution("drained", 45)
        self.assertEqual(load.failures + load.wrong, [])


if __name__ == "__main__":
    os.chdir(CHECKOUT)
    unittest.main()
