"""Runs pip with environment markers judged for the guest: VERSION PIP_ARGUMENT...

pip's --python-version chooses wheels, but not which dependencies a marker selects.
"""

import importlib
import runpy
import sys

version = sys.argv.pop(1)
markers = importlib.import_module("pip._vendor.packaging.markers")
# Debian 12 stays at one patch release. For the other versions, a late one is the likeliest.
release = "3.11.2" if version == "3.11" else f"{version}.99"
guest = {
    **markers.default_environment(),
    "implementation_name": "cpython",
    "implementation_version": release,
    "os_name": "posix",
    "platform_machine": "x86_64",
    "platform_python_implementation": "CPython",
    "platform_system": "Linux",
    "python_full_version": release,
    "python_version": version,
    "sys_platform": "linux",
}
vars(markers)["default_environment"] = guest.copy
runpy.run_module("pip", run_name="__main__", alter_sys=True)
