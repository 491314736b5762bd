"""A real kube-apiserver judges the manifests. No pod runs; ../live has the test that runs them."""

import json
import re
import subprocess
import tempfile
import unittest

from control_plane import Cluster
from support import PACKAGING, find_haproxy, free_port

MANIFESTS = PACKAGING / "kubernetes"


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
        hosts = self.stored("Deployment")["hosts"]["spec"]["template"]["metadata"]["labels"]
        routers = self.stored("Deployment")["router"]["spec"]["template"]["metadata"]["labels"]
        services, budgets = self.stored("Service"), self.stored("PodDisruptionBudget")
        self.assertNotEqual(hosts, routers)
        self.assertEqual(services["hosts"]["spec"]["selector"], hosts)
        self.assertEqual(services["hosts"]["spec"]["clusterIP"], "None")
        self.assertEqual(services["fcfaas"]["spec"]["selector"], routers)
        self.assertEqual(budgets["router"]["spec"]["selector"]["matchLabels"], routers)
        self.assertEqual(budgets["hosts"]["spec"]["selector"]["matchLabels"], hosts)

    def test_broken_ones_are_refused(self):
        text = self.kubectl("kustomize", MANIFESTS).stdout
        for right, wrong, complaint in [
            ("startupProbe:", "startProbe:", "unknown field"),
            ("maxSurge: 1", "maxSurge: 0", "maxSurge"),
        ]:
            broken = text.replace(right, wrong)
            command = ["apply", "--validate=strict", "--dry-run=server", "--filename=-"]
            refusal = self.kubectl(*command, given=broken)
            self.assertNotEqual(refusal.returncode, 0, wrong)
            self.assertIn(complaint, refusal.stderr)

    def test_a_host_has_time_to_drain_and_listens_where_it_is_probed(self):
        pod = self.stored("Deployment")["hosts"]["spec"]["template"]["spec"]
        [container] = pod["containers"]
        name = pod["volumes"][0]["projected"]["sources"][0]["configMap"]["name"]
        settings = self.stored("ConfigMap")[name]["data"]["fcfaas.toml"]

        def number(key):
            return int(re.search(rf'^{key} = (?:".*:)?(\d+)', settings, re.MULTILINE)[1])

        pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
        self.assertGreater(pod["terminationGracePeriodSeconds"], pause + number("drain_seconds"))
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        keys = {"api": "listen", "metrics": "metrics_listen", "peers": "peer_listen"}
        self.assertEqual(ports, {name: number(key) for name, key in keys.items()})
        self.assertIn(pod["priorityClassName"], self.stored("PriorityClass"))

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
