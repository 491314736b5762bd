"""A real kube-apiserver with its own etcd."""

import json
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from support import conda_programs, free_port, skip, start


def find_kubernetes(*programs):
    return conda_programs("kubernetes", ["kubernetes-server", "kubernetes-client"], programs)


class Cluster:
    def __init__(self, add_cleanup, address="127.0.0.1"):
        if not shutil.which("etcd"):
            skip("the manifests' tests need etcd")
        apiserver, self.program = find_kubernetes("kube-apiserver", "kubectl")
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
        server = {"server": f"https://{address}:{port}", "certificate-authority": "apiserver.crt"}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig = self.folder / "kubeconfig"
        self.kubeconfig.write_text(json.dumps(kubeconfig))
        command = [
            apiserver,
            f"--etcd-servers={etcd}",
            f"--bind-address={address}",
            f"--advertise-address={address}",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={self.folder}/tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--kubelet-preferred-address-types=InternalIP",
            "--allow-privileged",
        ]
        start(add_cleanup, command, self.is_ready)

    def is_ready(self):
        return self.kubectl("get", "--raw=/readyz").returncode == 0

    def kubectl(self, *arguments, given=None, seconds=60):
        environment = {"HOME": self.folder, "KUBECONFIG": self.kubeconfig}
        command = [self.program, *arguments]
        return subprocess.run(
            command, env=environment, input=given, capture_output=True, text=True, timeout=seconds
        )
