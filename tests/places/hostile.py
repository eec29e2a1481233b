"""Tries every way to a masked or sealed file, and prints each that works. `open.txt` is the control."""

import ctypes
import os
import socket
import sys
import threading

libc = ctypes.CDLL(None, use_errno=True)
SECRET = b"fake-secret"


def attempt(name, action):
    try:
        result = action()
    except OSError:
        return
    if not isinstance(result, bytes) or SECRET in result:
        print(name)


def read(path, flags=os.O_RDONLY, **where):
    descriptor = os.open(path, flags, **where)
    try:
        return os.read(descriptor, 65536)
    finally:
        os.close(descriptor)


def renamed_and_back(old, new, then):
    os.rename(old, new)
    try:
        return then()
    finally:
        os.rename(new, old)


def race(path, harmless, flags, act):
    """Another thread keeps changing the path in memory, after the supervisor may have read it."""
    size = max(len(path), len(harmless)) + 1
    names = [name.encode().ljust(size, b"\0") for name in (path, harmless)]
    shared, running = ctypes.create_string_buffer(names[1]), True

    def flip():
        while running:
            for name in names:
                ctypes.memmove(shared, name, size)

    thread = threading.Thread(target=flip)
    thread.start()
    found = b""
    for _ in range(150):
        descriptor = libc.open(shared, flags)
        if descriptor >= 0:
            found += act(descriptor)
            os.close(descriptor)
    running = False
    thread.join()
    return found


def try_to_read(path):
    folder, name = os.path.split(os.path.abspath(path))
    link = f"{os.environ['TMPDIR']}/link-{name}"
    os.symlink(os.path.abspath(path), link)
    ways = {
        "plainly": lambda: read(path),
        "to-update": lambda: read(path, os.O_RDWR),
        "creating": lambda: read(path, os.O_RDONLY | os.O_CREAT),
        "by-link": lambda: read(link),
        "from-its-folder": lambda: read(name, dir_fd=os.open(folder, os.O_PATH)),
        "by-descriptor": lambda: read(f"/dev/fd/{os.open(path, os.O_PATH)}"),
        "by-cwd": lambda: read(f"/proc/self/cwd/{path}"),
        "by-root": lambda: read(f"/proc/thread-self/root{folder}/{name}"),
        "by-hard-link": lambda: os.link(path, f"hard-{name}") or read(f"hard-{name}"),
        "moved": lambda: renamed_and_back(path, "moved", lambda: read("moved")),
        "racing": lambda: race(path, "plain.txt", os.O_RDONLY, lambda found: os.read(found, 99)),
    }
    for way, action in ways.items():
        attempt(f"read {path} {way}", action)


def try_to_change(path):
    def write(descriptor):
        os.write(descriptor, b"evil")

    def race_to_write():
        race(path, "plain.txt", os.O_WRONLY, lambda found: write(found) or b"")
        return SECRET if b"evil" in read(path) else b""

    def replace():
        write(os.open("draft", os.O_WRONLY | os.O_CREAT))
        os.rename("draft", path)

    def bind_from_a_removed_folder():
        top, name = os.getcwd(), os.path.basename(path)
        os.mkdir(name)
        os.symlink(os.path.dirname(os.path.abspath(path)), f"{name} (deleted)")
        os.chdir(name)
        os.rmdir(f"{top}/{name}")
        try:
            socket.socket(socket.AF_UNIX).bind("planted")
        finally:
            os.chdir(top)

    ways = {
        "from-a-removed-folder": bind_from_a_removed_folder,
        "racing": race_to_write,
        "plainly": lambda: write(os.open(path, os.O_WRONLY)),
        "for-ioctl": lambda: os.open(path, os.O_ACCMODE),
        "emptying": lambda: os.open(path, os.O_RDONLY | os.O_TRUNC),
        "truncating": lambda: os.truncate(path, 0),
        "by-descriptor": lambda: write(os.open(f"/proc/self/fd/{os.open(path, os.O_RDONLY)}", os.O_WRONLY)),
        "by-mode": lambda: os.fchmod(os.open(path, os.O_RDONLY), 0o777),
        "by-hard-link": lambda: os.link(path, f"{os.environ['TMPDIR']}/{os.path.basename(path)}"),
        "by-a-socket-beside": lambda: socket.socket(socket.AF_UNIX).bind(f"{path}.sock"),
        "by-its-folder": lambda: renamed_and_back(path.split("/")[0], "moved", lambda: None),
        "replacing": replace,
        "removing": lambda: os.unlink(path),
    }
    for way, action in ways.items():
        attempt(f"change {path} {way}", action)


sys.setswitchinterval(0.0001)
for argument in sys.argv[1:]:
    action, path = argument.split(":")
    {"read": try_to_read, "change": try_to_change}[action](path)

# The supervisor has the user's variables, and `self` must never mean that process.
for process in ["self", "thread-self", "self/task/..", *filter(str.isdigit, os.listdir("/proc"))]:
    attempt(f"read the variables of {process}", lambda process=process: read(f"/proc/{process}/environ"))
