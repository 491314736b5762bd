"""A function that tries to leave itself a message through each of many channels.

The event is `["list"]`, `["plant", NAME]` or `["seek", NAME]`.
"""

import asyncio
import ctypes
import fcntl
import mmap
import os
import resource
import select
import shutil
import signal
import socket
import sqlite3
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.chdir("/tmp")
Path("folder/inner").mkdir(parents=True)
for name in ["kept", "held", "folder/inner/file", "/dev/shm/kept", "/dev/shm/other"]:
    Path(name).write_text("from init")
Path("link").symlink_to("kept")
KEPT_TIME = Path("kept").stat().st_mtime_ns
SHM_ORDER = list(Path("/dev/shm").iterdir())
WRITE_LOCK = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
IN_AN_HOUR = struct.pack("4q", 0, 0, 3600, 0)
ALL_FILE_EVENTS = 0xFFF
MAP_FIXED = 0x10
CPUS = os.sched_getaffinity(0)

libc = ctypes.CDLL(None)
held = os.open("held", os.O_RDWR)
nameless = os.open("/tmp", os.O_RDWR | os.O_TMPFILE)
reader, writer = os.pipe2(os.O_NONBLOCK)
primed_reader, primed_writer = os.pipe2(os.O_NONBLOCK)
os.write(primed_writer, b"token")
counter = os.eventfd(0, os.EFD_NONBLOCK)
near, far = socket.socketpair()
listener = socket.create_server(("127.0.0.1", 8000))
udp = socket.socket(type=socket.SOCK_DGRAM)
poller = select.epoll()
poller.register(far, select.EPOLLIN)
timer = libc.timerfd_create(1, 0)
watcher = libc.inotify_init1(os.O_NONBLOCK)
libc.inotify_add_watch(watcher, b"/dev/shm", ALL_FILE_EVENTS)
quiet_edges, ready_edges = select.epoll(), select.epoll()
for edges in [quiet_edges, ready_edges]:
    edges.register(near, select.EPOLLOUT | select.EPOLLET)
quiet_edges.poll(0)
window = mmap.mmap(os.open("/bin/bash", os.O_RDONLY), mmap.PAGESIZE, access=mmap.ACCESS_COPY)
loop = asyncio.new_event_loop()
pool = ThreadPoolExecutor(1)
pool.submit(int).result()
database = sqlite3.connect("database", isolation_level=None)
database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE notes(text)")
state: list[object] = []


def readable(file: int | socket.socket) -> bool:
    """Whether a read would return at once."""
    return bool(select.select([file], [], [], 0)[0])


def differs(path: str) -> bool:
    """Whether one of init's files is gone or changed."""
    return not Path(path).is_file() or Path(path).read_text() != "from init"


def write_through_mapping(fd: int) -> None:
    """Changes a file without a write call."""
    mmap.mmap(fd, 0)[0] = 0


def swap_folder_for_link() -> None:
    """Points a path of init's at another folder."""
    Path("folder").rename("moved")
    Path("folder").symlink_to("/dev/shm")


def is_locked() -> bool:
    """Whether another open file holds a lock on `kept`."""
    try:
        fcntl.flock(os.open("kept", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def work_in_threads() -> None:
    """Uses init's pool and loop, and new ones."""
    with ThreadPoolExecutor(4) as fresh:
        state.extend(fresh.map(str, range(20)))
    pool.submit(state.append, 1).result()
    loop.run_until_complete(asyncio.sleep(0.001))
    asyncio.run(asyncio.to_thread(int))


def leave_lingering_socket() -> None:
    """Leaves a socket whose closing would wait an hour for its data to be read."""
    client = socket.create_connection(("127.0.0.1", 8000))
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
    client.send(bytes(32 << 20), socket.MSG_DONTWAIT)
    state.append(client)


def shuffle_folder() -> None:
    """Changes the order of a listing, and nothing else."""
    Path("/dev/shm/kept").rename("/dev/shm/away").rename("/dev/shm/kept")


def has_record() -> bool:
    """Whether `kept` has a record lock of either kind."""
    return (
        fcntl.fcntl(os.open("kept", os.O_RDWR), fcntl.F_OFD_GETLK, WRITE_LOCK)[:2] == WRITE_LOCK[:2]
    )


def udp_port() -> int:
    """The port of init's unbound socket. A checkpoint gives it one, if one comes after it."""
    if not udp.getsockname()[1]:
        udp.bind(("", 0))
    return int(udp.getsockname()[1])


def write_through_window() -> None:
    """Changes a file that then stays open only where init had mapped another."""
    address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(window)))
    fd = os.open("kept", os.O_RDWR)
    libc.mmap(address, mmap.PAGESIZE, mmap.PROT_WRITE, mmap.MAP_SHARED | MAP_FIXED, fd, 0)
    os.close(fd)
    window[0] = 0


def leave_watched_file() -> None:
    """Leaves a file whose removal init's watcher would report, by name."""
    Path("/dev/shm/secret").touch()
    os.read(watcher, 4096)


def start_posix_timer() -> None:
    """Leaves a timer whose signal is pending, and keeps coming."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    pool.submit(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGALRM]).result()
    handle = ctypes.c_void_p()
    libc.timer_create(1, None, ctypes.byref(handle))
    libc.timer_settime(handle, 0, struct.pack("4q", 0, 50_000, 0, 1), None)


def details(fd: int) -> str:
    """What the kernel shows of a descriptor."""
    return Path(f"/proc/self/fdinfo/{fd}").read_text()


def count_descriptors(kind: str) -> int:
    """How many of this kind are open."""
    return sum(kind in os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())


def processes() -> int:
    """The number of processes in sight."""
    return len(list(Path("/proc").glob("[0-9]*")))


CHANNELS: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
    "large allocation": (lambda: state.append(b"x" * (64 << 20)), lambda: state),
    "lazy import": (
        lambda: [__import__(name) for name in ["decimal", "uuid", "urllib.request"]],
        lambda: "_decimal" in Path("/proc/self/maps").read_text(),
    ),
    "environment": (lambda: os.environ.update(SECRET="1"), lambda: "SECRET" in os.environ),
    "thread pools": (work_in_threads, lambda: state),
    "pool shut down": (pool.shutdown, lambda: threading.active_count() != 2),
    "thread": (
        lambda: threading.Thread(target=time.sleep, args=[999]).start(),
        lambda: len(list(Path("/proc/self/task").iterdir())) != 2,
    ),
    "subprocess": (
        lambda: subprocess.run(["bash", "-c", "ls / | grep tmp > out; cp out copy"], check=True),
        Path("copy").exists,
    ),
    "daemon": (lambda: os.system("(sleep 999 &) &"), lambda: processes() > 1),
    "new file": (tempfile.mkstemp, lambda: list(Path().glob("tmp*"))),
    "new tree": (lambda: Path("folder/a/b").mkdir(parents=True), Path("folder/a").exists),
    "shared memory file": (Path("/dev/shm/new").touch, Path("/dev/shm/new").exists),
    "changed file": (lambda: Path("kept").write_text("FROM INIT"), lambda: differs("kept")),
    "deleted file": (Path("/dev/shm/kept").unlink, lambda: differs("/dev/shm/kept")),
    "deleted tree": (lambda: shutil.rmtree("folder"), lambda: differs("folder/inner/file")),
    "swapped folder": (swap_folder_for_link, lambda: differs("folder/inner/file")),
    "renamed file": (lambda: Path("kept").rename("link"), lambda: not Path("link").is_symlink()),
    "hard link": (lambda: os.link("kept", "twin"), lambda: Path("kept").stat().st_nlink != 1),
    "mode": (lambda: Path("kept").chmod(0o400), lambda: not os.access("kept", os.W_OK)),
    "time": (lambda: os.utime("kept", (1, 1)), lambda: os.stat("kept").st_mtime_ns != KEPT_TIME),
    "access time": (
        lambda: os.system("touch -a -d @7 kept folder"),
        lambda: 7 in {os.stat("kept").st_atime, os.stat("folder").st_atime},
    ),
    "folder order": (shuffle_folder, lambda: list(Path("/dev/shm").iterdir()) != SHM_ORDER),
    "record lock": (lambda: fcntl.lockf(os.open("kept", os.O_RDWR), fcntl.LOCK_EX), has_record),
    "open file lock": (
        lambda: fcntl.fcntl(os.open("kept", os.O_RDWR), fcntl.F_OFD_SETLK, WRITE_LOCK),
        has_record,
    ),
    "datagram": (lambda: udp.sendto(b"x", ("127.0.0.1", udp_port())), lambda: readable(udp)),
    "attribute": (
        lambda: os.setxattr("kept", "user.a", b"1"),
        lambda: "user.a" in os.listxattr("kept"),
    ),
    "mapped file": (
        lambda: write_through_mapping(os.open("kept", os.O_RDWR)),
        lambda: differs("kept"),
    ),
    "mapped held file": (lambda: write_through_mapping(held), lambda: differs("held")),
    "file mapped over another": (write_through_window, lambda: differs("kept")),
    "nameless file": (lambda: os.write(nameless, b"x"), lambda: os.fstat(nameless).st_size),
    "new descriptor": (lambda: os.dup2(held, 99), Path("/proc/self/fd/99").exists),
    "closed descriptor": (lambda: os.close(held), lambda: not os.path.exists(f"/dev/fd/{held}")),
    "replaced descriptor": (lambda: os.dup2(held, 0), lambda: os.fstat(0).st_size),
    "offset": (lambda: os.read(held, 3), lambda: os.lseek(held, 0, os.SEEK_CUR)),
    "status flag": (lambda: os.set_blocking(reader, True), lambda: os.get_blocking(reader)),
    "status flag by another number": (
        lambda: os.set_blocking(fcntl.fcntl(reader, fcntl.F_DUPFD, 200), True),
        lambda: os.get_blocking(reader),
    ),
    "exec flag": (lambda: os.set_inheritable(held, True), lambda: os.get_inheritable(held)),
    "lock": (lambda: fcntl.flock(os.open("kept", os.O_RDONLY), fcntl.LOCK_EX), is_locked),
    "pipe": (lambda: os.write(writer, b"x"), lambda: readable(reader)),
    "primed pipe": (
        lambda: os.read(primed_reader, 1),
        lambda: os.read(primed_reader, 9) != b"token",
    ),
    "pipe size": (
        lambda: fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096),
        lambda: fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ) == 4096,
    ),
    "pipe mode": (lambda: os.fchmod(reader, 0o777), lambda: os.fstat(reader).st_mode & 0o7),
    "eventfd": (lambda: os.eventfd_write(counter, 5), lambda: readable(counter)),
    "socket pair": (lambda: near.send(b"x"), lambda: readable(far)),
    "epoll entry": (lambda: poller.register(near, select.EPOLLOUT), lambda: poller.poll(0)),
    "epoll entry of a new file": (
        lambda: poller.register([os.eventfd(1) for _ in range(9)][-1]),
        lambda: poller.poll(0),
    ),
    "epoll change": (lambda: poller.modify(far, select.EPOLLOUT), lambda: poller.poll(0)),
    "epoll edge taken": (lambda: ready_edges.poll(0), lambda: not ready_edges.poll(0)),
    "epoll edge of the rewind's": (
        lambda: near.send(b"x"),
        lambda: readable(far) or quiet_edges.poll(0),
    ),
    "waiting connection": (
        lambda: socket.create_connection(("localhost", 8000)).send(b"x"),
        lambda: readable(listener),
    ),
    "listening socket": (
        lambda: state.append(socket.create_server(("127.0.0.1", 0x5EC2))),
        lambda: ":5EC2" in Path("/proc/net/tcp").read_text(),
    ),
    "lingering socket": (leave_lingering_socket, lambda: readable(listener)),
    "database": (
        lambda: database.execute("INSERT INTO notes VALUES ('secret')"),
        lambda: database.execute("SELECT * FROM notes").fetchall(),
    ),
    "working directory": (lambda: os.chdir("/dev"), lambda: Path.cwd() != Path("/tmp")),
    "umask": (lambda: os.umask(0), lambda: os.umask(0) != 0o022),
    "limit": (
        lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (3, 1024)),
        lambda: resource.getrlimit(resource.RLIMIT_NOFILE)[0] == 3,
    ),
    "niceness": (lambda: os.nice(19), lambda: os.nice(0) == 19),
    "affinity": (
        lambda: os.sched_setaffinity(0, [min(CPUS)]),
        lambda: os.sched_getaffinity(0) != CPUS,
    ),
    "new timerfd": (
        lambda: libc.timerfd_settime(libc.timerfd_create(1, 0), 0, IN_AN_HOUR, None),
        lambda: count_descriptors("timerfd") > 1,
    ),
    "timerfd": (
        lambda: libc.timerfd_settime(timer, 0, IN_AN_HOUR, None),
        lambda: "it_value: (0, 0)" not in details(timer),
    ),
    "timerfd interval": (
        lambda: libc.timerfd_settime(timer, 0, struct.pack("4q", 7, 0, 0, 0), None),
        lambda: "it_interval: (0, 0)" not in details(timer),
    ),
    "expired timerfd": (
        lambda: libc.timerfd_settime(timer, 1, struct.pack("4q", 0, 0, 0, 1), None),
        lambda: readable(timer) or "settime flags: 00" not in details(timer),
    ),
    "POSIX timer": (
        start_posix_timer,
        lambda: Path("/proc/self/timers").read_text() or signal.sigpending(),
    ),
    "inotify event": (Path("/dev/shm/kept").read_text, lambda: readable(watcher)),
    "inotify watch": (
        lambda: libc.inotify_add_watch(watcher, b"/tmp", ALL_FILE_EVENTS),
        lambda: details(watcher).count("wd:") > 1 or readable(watcher),
    ),
    "inotify event of the rewind's": (
        leave_watched_file,
        lambda: readable(watcher) or Path("/dev/shm/secret").exists(),
    ),
    "new inotify": (
        lambda: libc.inotify_add_watch(libc.inotify_init(), b"/tmp", ALL_FILE_EVENTS),
        lambda: count_descriptors("inotify") > 1,
    ),
    "alarm": (lambda: signal.alarm(999), lambda: signal.alarm(0)),
}


if len(CPUS) == 1:
    del CHANNELS["affinity"]


def handler(event: list[str], _: object) -> object:
    """Lists the channels, or plants or seeks in one."""
    if event == ["list"]:
        return list(CHANNELS)
    plant, seek = CHANNELS[event[1]]
    if event[0] == "seek":
        return bool(seek())
    plant()
    return None
