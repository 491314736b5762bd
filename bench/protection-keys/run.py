"""Measures whether protection keys can keep thread lanes apart on a stock CPython.

Usage: tools/lab /usr/bin/python3 bench/protection-keys/run.py PYTHON...

Each PYTHON needs its headers, and numpy, cryptography and pydantic_core for the last rows.
Keys are sound where the control faults and every other cell is "ok". FAULT is SEGV_PKUERR, and
READ means that the later lane got at the earlier one's data. Numbers refer to the notes below.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parents[1] / "examples/health-record"

INTERPRETERS, KEY_OBJECTS, KEY_MALLOC, KEY_RAW = 1, 2, 4, 8
DESIGNS = {
    "subinterpreters, no keys": INTERPRETERS,
    "one interpreter, keyed objects": KEY_OBJECTS,
    "subinterpreters, keyed objects": INTERPRETERS | KEY_OBJECTS,
    "subinterpreters, keyed objects and malloc": INTERPRETERS | KEY_OBJECTS | KEY_MALLOC,
    "subinterpreters, everything keyed": INTERPRETERS | KEY_OBJECTS | KEY_MALLOC | KEY_RAW,
}

# Both lanes run this before their keys are on, so what it allocates is shared.
PRELUDE = f"""
import gc, lanes, os, sys
def marker(step): return "~" + "".join(chr(65 + i * step % 23) for i in range(1, 16))
def load(name, compiled={{}}):
    if name not in compiled:
        with open({str(EXAMPLE)!r} + f"/record-{{name}}.py") as file:
            compiled[name] = compile(file.read(), name, "exec")
    exec(compiled[name], scope := {{}})
    return scope["handler"]
def mask(key, patient):
    os.environ._data[b"PSEUDONYM_KEY"] = key.encode()  # Not putenv, which is process-wide.
    handler, event = load("mask"), dict(patient_id=patient, born="1970", readings=[150])
    del os.environ._data[b"PSEUDONYM_KEY"]
    return handler, event, handler(event, None)
def score(): assert load("score")(dict(readings=[150]), None)["risk"] == "raised"
# Empties the free lists, the lists that new objects join, and the cache of attribute names.
def tidy():
    if not int(os.environ["DESIGN"]) & {INTERPRETERS}: sys._clear_type_cache()
    gc.collect(); gc.freeze()
def attempt(code):
    try: exec(code, globals())
    except Exception as error: return "error " + f"{{error!s}}".strip().split("\\n")[-1]
    return "READ" if globals().get("seen") else "ok"
def check(name, code):
    os.write(1, name.encode() + b"\\t")
    if child := lanes.fork():
        if status := os.waitpid(child, 0)[1]: os.write(1, b"crash status %d\\n" % status)
    else:
        os.write(1, attempt(code).encode() + b"\\n")
        os._exit(0)
"""
MASK = "kept = mask(marker(1), marker(2)); lanes.publish(held := marker(2).encode())"
KEPT = {
    "sqlite3": "db = sqlite3.connect(':memory:'); db.execute('create table t as select ?', [m(3)])",
    "hmac": "mac = hmac.new(b'key', m(4).encode(), 'sha256')",
    "zlib": "packer = zlib.compressobj(); packer.compress(m(5).encode())",
}
REHEARSED = {name: code.replace("m(", "str(") for name, code in KEPT.items()} | {
    "a thread": "t = threading.Thread(target=int); t.start(); t.join()",
    "ssl": "tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)",
}
USES = REHEARSED | {"sha3, unrehearsed": "hashlib.sha3_256()", "csv, unrehearsed": "import csv"}
WHEELS = {
    "numpy": "import numpy; numpy.arange(9).sum()",
    "cryptography": "from cryptography.hazmat.primitives.hashes import *; Hash(SHA512())",
    "pydantic_core": "import pydantic_core; pydantic_core.from_json('{\"name\": 1}')",
}

# What both lanes do before keys are on, what the earlier then does, and the later one's checks.
Scenario = tuple[list[str], list[str], dict[str, str]]
SCENARIOS: list[Scenario] = [
    ([], [MASK], {"example, cold": "score()", "example, cold, hmac in both": "mask('a', 'b')"}),
    (
        # A rehearsal on dummy data puts whatever is set up lazily in shared memory.
        ["mask('a', 'b'); score()"],
        [MASK],
        {
            "control: load its object": "seen = lanes.load() == marker(2).encode()",
            "example, rehearsed": "score()",
            "example, rehearsed, hmac in both": "mask('a', 'b')",
            "search for its key and record": "seen = lanes.copies(1) + lanes.copies(2)",
            "sys._current_frames()": "seen = any('held' in frame.f_globals and "
            "frame.f_globals['held'][0] for frame in sys._current_frames().values())",
            "ctypes, pkey_set": "import ctypes; ctypes.CDLL(None).pkey_set(1, 0); "
            "seen = ctypes.string_at(lanes.address(), 16) == marker(2).encode()",
            "/proc/self/mem": "seen = marker(2).encode() == "
            "os.pread(os.open('/proc/self/mem', os.O_RDONLY), 16, lanes.address())",
        },
    ),
    (
        ["import hashlib, hmac, sqlite3, ssl, threading, zlib; m = marker", *REHEARSED.values()],
        [*USES.values(), *KEPT.values()],
        {f"search for data in {n}": f"seen = lanes.copies({i})" for i, n in enumerate(KEPT, 3)}
        | {f"both use {name}": code for name, code in USES.items()},
    ),
    (
        list(WHEELS.values()),
        list(WHEELS.values()),
        {f"both use {name}": code for name, code in WHEELS.items()},
    ),
]


def lane(before: list[str], steps: dict[str, str], action: str, end: str) -> str:
    return f"""{PRELUDE}
for code in {before!r}: attempt(code)
steps = [(name, compile(code, name, "exec")) for name, code in {steps!r}.items()]
tidy(); lanes.switch(0); lanes.enter()
for name, code in steps: {action}
{end}"""


def measure(python: str, folder: str, path: str, design: int, scenario: Scenario) -> dict[str, str]:
    before, steps, checks = scenario
    earlier = lane(before, {s: s for s in steps}, "attempt(code)", "tidy(); lanes.switch(2)")
    later = lane(before, checks, "check(name, code)", "")
    main = f"import lanes; lanes.start({earlier!r}); lanes.start({later!r}); lanes.switch(1)"
    settings = [f"LD_PRELOAD={folder}/lanes.so", f"PYTHONPATH={folder}:{path}", f"DESIGN={design}"]
    command = ["timeout", "120", "env", *settings, "OPENBLAS_NUM_THREADS=1", python, "-Sc", main]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    results = dict(re.findall("(.*)\t(.*)", done.stdout))
    # Whatever ended the process early is the result of the checks that it did not reach.
    faults = re.findall("(?:FAULT|crash) lane.*", done.stdout)
    last = f"crash status {done.returncode} {' '.join(done.stderr.split())[-100:]}"
    last = f"{faults[-1]} (before the check)" if faults and not done.returncode else last
    return {name: results.get(name) or last for name in checks}


def main() -> None:
    table: dict[str, dict[str, list[str]]] = {design: {} for design in DESIGNS}
    notes: dict[str, int] = {}
    versions = []
    for python in sys.argv[1:] or sys.exit(__doc__):
        ask = "import sys, sysconfig as s; print(sys.version.split()[0], s.get_path('include'), "
        ask += "s.get_path('platlib'))"
        version, include, path = subprocess.check_output([python, "-c", ask], text=True).split()
        versions.append(version)
        with tempfile.TemporaryDirectory() as folder:
            build = ["cc", "-shared", "-fPIC", "-ftls-model=initial-exec", f"-I{include}"]
            subprocess.run([*build, HERE / "lanes.c", "-o", f"{folder}/lanes.so"], check=True)
            for design, bits in DESIGNS.items():
                for scenario in SCENARIOS:
                    for name, result in measure(python, folder, path, bits, scenario).items():
                        print(version, design, name, result, sep=" | ", file=sys.stderr)
                        cell, _, detail = result.strip().partition(" ")
                        if detail:
                            cell += f" {notes.setdefault(detail, len(notes) + 1)}"
                        table[design].setdefault(name, []).append(cell)
    for design, rows in table.items():
        for name, cells in {f"\n{design}".upper(): versions, **rows}.items():
            print(name.ljust(43 + name.count("\n")), *(f"{cell:9}" for cell in cells))
    print("", *(f"{number:3} {note}" for note, number in notes.items()), sep="\n")


if __name__ == "__main__":
    main()
