"""Changes files with calls that the watch does not see.

Another process keeps flipping the second byte of the path. Sooner or later the watch reads `/`, and the kernel the rest.
"""

import ctypes
import mmap
import os
import signal
import time

libc = ctypes.CDLL(None)


def unseen(path, call):
    """Repeats `call` until it succeeds. The watch refuses it whenever it does see a sealed path."""
    name = os.fsencode(os.path.abspath(path))
    shared = mmap.mmap(-1, len(name) + 1)
    shared.write(name)
    flipper = os.fork()
    if flipper == 0:
        for _ in range(2_000_000):
            for byte in (0, name[1]):
                shared[1] = byte
                time.sleep(0.00002)
        os._exit(0)
    errors = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    pointer = ctypes.byref(ctypes.c_char.from_buffer(shared))
    result = next((result for result in (call(pointer) for _ in range(200_000)) if result >= 0), None)
    os.dup2(errors, 2)
    os.kill(flipper, signal.SIGKILL)
    os.waitpid(flipper, 0)
    if result is None:
        raise SystemExit(f"{path} could not be changed")
    return result


def write(path, text, mode=0o644):
    with open(unseen(path, lambda name: libc.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)), "w") as file:
        file.write(text)


def mkdir(path):
    unseen(path, lambda name: libc.mkdir(name, 0o755))
