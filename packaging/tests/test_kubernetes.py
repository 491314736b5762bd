"""A real kube-apiserver, with its own etcd on loopback, judges the manifests. No pod runs."""

import json
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from support import PACKAGING, find_haproxy, free_port, skip, start

MANIFESTS = PACKAGING / "kubernetes"
PROGRAMS = ["kube-apiserver", "kubectl"]


def find_kubernetes():
    """The programs on PATH, or else conda-forge's, in fcfaas's cache."""
    if all(found := [shutil.which(name) for name in PROGRAMS]):
        return found
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = Path(os.environ.get("FCFAAS_CACHE_DIR") or caches / "fcfaas") / "kubernetes"
    cached = [prefix / "bin" / name for name in PROGRAMS]
    if not all(path.exists() for path in cached):
        if not shutil.which("micromamba"):
            skip("the manifests' tests need kube-apiserver and kubectl, or micromamba")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix]
        create += ["--override-channels", "--channel=conda-forge"]
        subprocess.run([*create, "kubernetes-server", "kubernetes-client"], check=True, timeout=600)
    return cached


class Cluster:
    def __init__(self, add_cleanup):
        if not shutil.which("etcd"):
            skip("the manifests' tests need etcd")
        apiserver, self.program = find_kubernetes()
        self.folder = Path(tempfile.mkdtemp())
        add_cleanup(shutil.rmtree, self.folder)

        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        command = ["etcd", f"--data-dir={self.folder}/etcd", f"--initial-cluster=default={peer}"]
        command += [f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"]
        command += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        # The API server waits for it.
        start(add_cleanup, command, lambda: True)

        port, token, key = free_port(), secrets.token_hex(), self.folder / "accounts.key"
        subprocess.run(["openssl", "genrsa", "-out", key], check=True, capture_output=True)
        (self.folder / "tokens").write_text(f"{token},test,test,system:masters\n")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        command = [
            apiserver,
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={self.folder}/tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--allow-privileged",
        ]
        start(add_cleanup, command, self.is_ready)

    def is_ready(self):
        return self.kubectl("get", "--raw=/readyz").returncode == 0

    def kubectl(self, *arguments, given=None):
        environment = {"HOME": self.folder, "KUBECONFIG": self.folder / "kubeconfig"}
        command = [self.program, *arguments]
        return subprocess.run(
            command, env=environment, input=given, capture_output=True, text=True, timeout=60
        )


class Manifests(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.kubectl = Cluster(cls.addClassCleanup).kubectl
        strictly = ["--validate=strict", "--warnings-as-errors"]
        cls.applied = cls.kubectl("apply", *strictly, "--output=json", "-k", MANIFESTS)

    def stored(self, kind):
        """The objects as the server has them, by name."""
        self.assertEqual(self.applied.returncode, 0, self.applied.stderr)
        items = json.loads(self.applied.stdout)["items"]
        return {it["metadata"]["name"]: it for it in items if it["kind"] == kind}

    def test_all_are_accepted_and_select_the_right_pods(self):
        self.assertEqual(list(self.stored("Namespace")), ["fcfaas"])
        hosts = self.stored("DaemonSet")["hosts"]["spec"]["template"]["metadata"]["labels"]
        routers = self.stored("Deployment")["router"]["spec"]["template"]["metadata"]["labels"]
        services, budget = self.stored("Service"), self.stored("PodDisruptionBudget")["router"]
        self.assertNotEqual(hosts, routers)
        self.assertEqual(services["hosts"]["spec"]["selector"], hosts)
        self.assertEqual(services["hosts"]["spec"]["clusterIP"], "None")
        self.assertEqual(services["fcfaas"]["spec"]["selector"], routers)
        self.assertEqual(budget["spec"]["selector"]["matchLabels"], routers)

    def test_broken_ones_are_refused(self):
        text = self.kubectl("kustomize", MANIFESTS).stdout
        for right, wrong, complaint in [
            ("startupProbe:", "startProbe:", "unknown field"),
            ("maxSurge: 0", "maxSurge: 1", "maxSurge"),
        ]:
            broken = text.replace(right, wrong)
            command = ["apply", "--validate=strict", "--dry-run=server", "--filename=-"]
            refusal = self.kubectl(*command, given=broken)
            self.assertNotEqual(refusal.returncode, 0, wrong)
            self.assertIn(complaint, refusal.stderr)

    def test_a_host_has_time_to_drain_and_listens_where_it_is_probed(self):
        pod = self.stored("DaemonSet")["hosts"]["spec"]["template"]["spec"]
        [container] = pod["containers"]
        name = pod["volumes"][0]["projected"]["sources"][0]["configMap"]["name"]
        settings = self.stored("ConfigMap")[name]["data"]["fcfaas.toml"]

        def number(key):
            return int(re.search(rf'^{key} = (?:".*:)?(\d+)', settings, re.MULTILINE)[1])

        pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
        self.assertGreater(pod["terminationGracePeriodSeconds"], pause + number("drain_seconds"))
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        self.assertEqual(ports, {"api": number("listen"), "metrics": number("metrics_listen")})

    def test_haproxy_accepts_the_routers_file_and_variables(self):
        pod = self.stored("Deployment")["router"]["spec"]["template"]["spec"]
        rules = self.stored("ConfigMap")[pod["volumes"][0]["configMap"]["name"]]["data"]
        variables = {
            it["name"]: it.get("value", "").replace("$(NAMESPACE)", "fcfaas")
            for it in pod["containers"][0]["env"]
        }
        self.assertRegex(variables["FCFAAS_DISCOVER"], r"^hosts\.fcfaas\.svc\..*:9001$")
        variables["FCFAAS_NAMESERVER"] = f"127.0.0.1:{free_port()}"
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(rules["haproxy.cfg"])
            file.flush()
            command = [find_haproxy(), "-c", "-f", file.name]
            checked = subprocess.run(command, env=variables, capture_output=True, text=True)
        self.assertEqual(checked.returncode, 0, checked.stderr)
