"""S3 and three registries on loopback, and the images that tests push to them.

The current folder must have the certificate `tls.pem` and its key `tls.key`.
"""

import base64
import gzip
import hashlib
import io
import json
import logging
import socket
import ssl
import subprocess
import tarfile
import time
import unittest
from collections.abc import Callable, Iterable
from pathlib import Path
from threading import Thread
from typing import Any

import requests
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding
from moto.server import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

Json = dict[str, Any]

S3 = "http://127.0.0.1:5000"
# They share their storage, and differ in how a client signs in.
OPEN, WITH_TOKENS, WITH_PASSWORD = (f"127.0.0.1:{port}" for port in (5001, 5002, 5003))
# The password is "dummy".
HTPASSWD = "puller:$2b$04$TQX2OBm4lPUjrIdgRyNiNOKZr1lcvzPJShhJ/pcon/u7LtUUk56TS"
OCI = "application/vnd.oci.image."

# Each request that came to S3's port.
seen: list[Request] = []


def start() -> None:
    """Starts the servers, until the module's tests end."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = create_backend_app("s3")

    def answer(environ: Json, respond: Callable[..., Any]) -> Iterable[bytes]:
        request = Request(environ)
        seen.append(request)
        if request.path == "/token":
            return token_for(request)(environ, respond)
        if request.path == "/code/huge.zip":
            return Response(iter([b"PK"]), headers={"Content-Length": 251 << 20})(environ, respond)
        return moto(environ, respond)

    server = make_server("127.0.0.1", 5000, answer, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    Path("htpasswd").write_text(HTPASSWD)
    tokens = {"realm": f"{S3}/token", "service": "it", "issuer": "it", "rootcertbundle": "tls.pem"}
    start_registry(OPEN)
    start_registry(WITH_TOKENS, {"certificate": "tls.pem", "key": "tls.key"}, token=tokens)
    start_registry(WITH_PASSWORD, htpasswd={"realm": "it", "path": "htpasswd"})


def start_registry(address: str, tls: Json | None = None, **auth: Json) -> None:
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(Path("registry").absolute())}},
        "http": {"addr": address, "tls": tls or {}},
        "validation": {"disabled": True},
        "auth": auth,
    }
    Path(f"{address}.yml").write_text(json.dumps(config))
    quiet = subprocess.DEVNULL
    command = ["docker-registry", "serve", f"{address}.yml"]
    registry = subprocess.Popen(command, stdout=quiet, stderr=quiet)
    unittest.addModuleCleanup(registry.wait)
    unittest.addModuleCleanup(registry.kill)
    host, port = address.split(":")
    while registry.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex((host, int(port))) == 0:
                return
        time.sleep(0.02)
    raise RuntimeError(f"the registry at {address} did not start")


def token_for(request: Request) -> Response:
    """Signs a token for the scope that is asked for, as a registry's token service does."""
    if not request.authorization or request.authorization.password != "dummy":
        return Response(status=401)

    def encode(data: bytes) -> bytes:
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    certificate = ssl.PEM_cert_to_DER_cert(Path("tls.pem").read_text())
    header = {"typ": "JWT", "alg": "RS256", "x5c": [base64.b64encode(certificate).decode()]}
    kind, name, actions = request.args["scope"].split(":")
    access = [{"type": kind, "name": name, "actions": actions.split(",")}]
    claims = {"iss": "it", "aud": "it", "exp": int(time.time()) + 3600, "access": access}
    signed = b".".join(encode(json.dumps(it).encode()) for it in (header, claims))
    key = serialization.load_pem_private_key(Path("tls.key").read_bytes(), None)
    signature = encode(key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))
    return Response(json.dumps({"token": (signed + b"." + signature).decode()}))


def describe(content: bytes, kind: str) -> Json:
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    return {"mediaType": OCI + kind, "digest": digest, "size": len(content)}


def push_blob(repository: str, content: bytes, kind: str) -> Json:
    blob = describe(content, kind)
    place = requests.post(f"http://{OPEN}/v2/{repository}/blobs/uploads/").headers["Location"]
    requests.put(place, content, params={"digest": blob["digest"]}).raise_for_status()
    return blob


def push_manifest(name: str, kind: str, **fields: Any) -> Json:
    content = json.dumps({"schemaVersion": 2, "mediaType": OCI + kind, **fields}).encode()
    url = f"http://{OPEN}/v2/{name.replace(':', '/manifests/')}"
    requests.put(url, content, headers={"Content-Type": OCI + kind}).raise_for_status()
    return describe(content, kind)


def layer_of(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), compresslevel=1, mtime=0)


def push_image(
    name: str, *layers: bytes, architecture: str = "amd64", **in_last_layer: Any
) -> Json:
    """Pushes `REPOSITORY:TAG`, whose entry point is /app/count. Returns its entry for an index."""
    repository, platform = name.split(":")[0], {"os": "linux", "architecture": architecture}
    settings = json.dumps({**platform, "config": {"Entrypoint": ["/app/count"]}}).encode()
    config = push_blob(repository, settings, "config.v1+json")
    listed = [push_blob(repository, it, "layer.v1.tar+gzip") for it in layers]
    listed[-1].update(in_last_layer)
    entry = push_manifest(name, "manifest.v1+json", config=config, layers=listed)
    return {**entry, "platform": platform}
