"""Installs the package in the variable OLD under real systemd, and upgrades it."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from debian import LAB, cached, installed, package, run

NEEDED = ["ca-certificates", "curl", "dbus", "erofs-utils", "systemd", "util-linux", "xz-utils"]


class UnderSystemd(unittest.TestCase):
    def test_the_package_is_installed_upgraded_and_run(self):
        self.assertTrue(os.environ.get("OLD"), "set OLD to the package of an earlier release")
        packages = [Path(os.environ["OLD"]).resolve(), package()]

        # The lab has no network, so each release builds its guest assets out here.
        def build_assets(cache):
            for file in packages:
                with tempfile.TemporaryDirectory() as files:
                    run("dpkg-deb", "--extract", file, files)
                    setup = [f"{files}/usr/bin/fcfaas", "setup", "--backend=firecracker"]
                    run(*setup, f"--cache-dir={cache}", "--config=/dev/null")

        assets = cached("assets", [it.stat().st_mtime for it in packages], build_assets)
        programs = [shutil.which(name) for name in ["firecracker", "jailer"]]
        script, root = Path(__file__).with_name("host"), installed("systemd", NEEDED)
        # A real host loads this on demand, and the daemon then asks it who a client is.
        settings = {**os.environ, "FCFAAS_LAB_MODULES": "tcp_diag"}
        command = [LAB, script, root, assets, *packages, *filter(None, programs)]
        done = subprocess.run(command, env=settings)
        self.assertEqual(done.returncode, 0)


if __name__ == "__main__":
    unittest.main()
