"""A Kubernetes cluster with two emulated nodes, and an S3 server beside it.

It is in a network namespace with no way out. The control plane, DNS and S3 run natively. Each
kubelet, with its containerd and kube-proxy, runs in a lab of its own.
"""

import ctypes
import json
import os
import socket
import subprocess
from pathlib import Path

from control_plane import Cluster, find_kubernetes
from debian import LAB, run, unpacked
from support import conda_programs, start, wait_until

CLONE_NEWNET = 0x40000000
ADDRESS = "10.50.0.1"
NODES = [1, 2]
S3_PORT, BUCKET, CREDENTIALS = 8333, "functions", ("dummy", "dummy-secret")
# What kube-proxy's nftables need. The checksum comes first, as nothing can be loaded on demand.
MODULES = (
    "crc32c_generic nf_tables nft_chain_nat nft_ct nft_fib_ipv4 nft_masq nft_nat nft_numgen"
    " nft_reject_ipv4 nf_conntrack_netlink"
)
LAB_SETTINGS = {"FCFAAS_LAB_MODULES": MODULES, "FCFAAS_LAB_CPUS": "1", "FCFAAS_LAB_MEMORY": "8192"}


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((ADDRESS, port)) == 0


class LiveCluster(Cluster):
    def __init__(self, add_cleanup, images):
        # All downloads come before the network goes.
        parts = find_kubernetes("kube-controller-manager", "kube-scheduler", "kubelet")
        [coredns] = conda_programs("coredns", ["coredns"], ["coredns"])
        [weed] = conda_programs("test-seaweedfs", ["seaweedfs"], ["weed"])
        packages = ["containerd", "containernetworking-plugins", "nftables"]
        runtime = unpacked("runtime", "bookworm", packages)
        settings = {**os.environ, **LAB_SETTINGS, "FCFAAS_LAB_TAP": "any"}
        run(LAB.with_name("lab-host") / "build", env=settings)

        self.enter_network()
        super().__init__(add_cleanup, ADDRESS)
        for number in NODES:
            folders = [Path(parts[2]).parent, runtime, images]
            node = [LAB, Path(__file__).with_name("node"), str(number), self.kubeconfig, *folders]
            with open(self.folder / f"node{number}.log", "w") as log:
                variables = {**settings, "FCFAAS_LAB_TAP": f"tap{number}"}
                lab = subprocess.Popen(node, env=variables, stdout=log, stderr=log)
            add_cleanup(lab.wait)
            add_cleanup(lab.terminate)
        for program in parts[:2]:
            flags = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
            start(add_cleanup, [program, *flags], lambda: True)
        self.start_dns(add_cleanup, coredns)
        self.start_s3(add_cleanup, weed)
        wait_until(lambda: self.ready_nodes() == len(NODES), seconds=1200, pause=5)

    def enter_network(self):
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace; this needs root")
        steps = ["link set lo up", "link add nodes type bridge"]
        steps += [f"address add {ADDRESS}/24 dev nodes", "link set nodes up"]
        for number in NODES:
            steps += [f"tuntap add tap{number} mode tap", f"link set tap{number} master nodes up"]
            steps += [f"route add 10.244.{number}.0/24 via {ADDRESS}{number}"]
        steps += [f"route add 10.96.0.0/24 via {ADDRESS}1"]
        run("ip", "-batch", "-", input="\n".join(steps))

    def start_dns(self, add_cleanup, coredns):
        plugin = f"kubernetes cluster.local {{\nkubeconfig {self.kubeconfig} test\n}}"
        (self.folder / "Corefile").write_text(f".:53 {{\nbind {ADDRESS}\n{plugin}\n}}\n")
        start(add_cleanup, [coredns, "-conf", self.folder / "Corefile"], lambda: is_listening(53))

    def start_s3(self, add_cleanup, weed):
        keys = [{"accessKey": CREDENTIALS[0], "secretKey": CREDENTIALS[1]}]
        identities = {"identities": [{"name": "test", "credentials": keys, "actions": ["Admin"]}]}
        (self.folder / "s3.json").write_text(json.dumps(identities))
        command = [weed, "server", f"-dir={self.folder}", f"-ip={ADDRESS}", "-master.peers=none"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-s3"]
        command += [f"-s3.config={self.folder}/s3.json", "-s3.port.iceberg=0"]
        command += [f"-{it}.localSocket={self.folder}/{it}.sock" for it in ["filer", "s3"]]
        first = ["curl", "--fail", "--silent", "-XPUT", "--data", "x" * 4096]
        first += [f"http://{ADDRESS}:8888/buckets/{BUCKET}/first"]

        def takes_a_file():
            return subprocess.run(first, capture_output=True).returncode == 0

        start(add_cleanup, command, lambda: takes_a_file() and is_listening(S3_PORT))

    def ready_nodes(self):
        return self.kubectl("get", "nodes").stdout.count(" Ready ")
