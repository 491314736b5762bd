"""Builds the container images that the cluster runs. No registry is asked for anything."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from debian import cached, installed, package, run, unpacked
from support import PACKAGING

PAUSE_IMAGE = "registry.example/pause:1"
HAPROXY_IMAGE = "docker.io/library/haproxy:3.0"
FCFAAS_IMAGE = "registry.example/fcfaas:1"
AUTHORITIES = "/run/authorities.crt"
PAUSE = "#include <unistd.h>\nint main(void) { for (;;) pause(); }\n"


def build_images():
    """A folder with an archive of each image."""
    stamps = [path.stat().st_mtime for path in [package(), PACKAGING / "container/Dockerfile"]]
    return cached("images", stamps, build_into)


def build_into(archives):
    with tempfile.TemporaryDirectory(dir=archives) as scratch:
        work = Path(scratch)

        def buildah(*words):
            places = [f"--root={work}/images", f"--runroot={work}/run", "--storage-driver=overlay"]
            return run("buildah", *places, *words).strip()

        def of_folder(name, root, *settings):
            container = buildah("from", "scratch")
            buildah("add", "--quiet", container, root, "/")
            buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
            for setting in settings:
                buildah("config", setting, container)
            buildah("commit", "--quiet", "--rm", container, name)

        pause, context = work / "pause", work / "context"
        pause.mkdir()
        run("cc", "-static", "-xc", "-", "-o", pause / "pause", input=PAUSE)
        of_folder(PAUSE_IMAGE, pause, '--entrypoint=["/pause"]')

        haproxy = work / "haproxy"
        shutil.copytree(unpacked("haproxy", "trixie", ["haproxy"]), haproxy, symlinks=True)
        for name in ["lib", "lib64"]:
            if not (haproxy / name).exists():
                (haproxy / name).symlink_to(f"usr/{name}")
        of_folder(HAPROXY_IMAGE, haproxy, "--stop-signal=SIGUSR1")

        # The build's pip trusts what this machine's does, as it may use a mirror.
        authorities = os.environ.get("PIP_CERT")
        trust = [f"--env=PIP_CERT={AUTHORITIES}"] if authorities else []
        of_folder("docker.io/library/debian:12-slim", installed("minimal", ["apt"]), *trust)
        shutil.copytree(PACKAGING / "container", context, ignore=shutil.ignore_patterns("*.deb"))
        for file in [package(), *filter(None, map(shutil.which, ["firecracker", "jailer"]))]:
            shutil.copy(file, context)
        build = ["build", "--isolation=chroot", "--pull-never", "--build-arg=RUNTIMES="]
        build += [f"--volume={authorities}:{AUTHORITIES}:ro"] if authorities else []
        buildah(*build, f"--tag={FCFAAS_IMAGE}", context)

        for number, name in enumerate([PAUSE_IMAGE, HAPROXY_IMAGE, FCFAAS_IMAGE]):
            buildah("push", "--quiet", name, f"docker-archive:{archives}/{number}.tar:{name}")
        # Buildah leaves this mounted on itself.
        subprocess.run(["umount", work / "images/overlay"], capture_output=True)
