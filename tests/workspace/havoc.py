"""Random file operations, from the seed given. No command rule knows this program."""

import contextlib
import mmap
import os
import random
import shutil
import sys

chance = random.Random(sys.argv[1])
NAMES = ["a", "b", "c d", "\u00e9"]


def path():
    return os.path.join(*chance.choices(NAMES, k=chance.randint(1, 3)))


def write(mode):
    with open(path(), mode) as file:
        file.write(chance.randbytes(chance.randint(0, 9000)))


def write_mapped():
    with open(path(), "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] ^= 1


def write_from_folder():
    folder = os.open(path(), os.O_RDONLY)
    file = os.open(chance.choice(NAMES), os.O_WRONLY | os.O_CREAT, 0o640, dir_fd=folder)
    os.pwrite(file, b"x", chance.randint(0, 20000))


OPERATIONS = [
    lambda: write("wb"),
    lambda: write("wb"),
    lambda: write("ab"),
    lambda: write("r+b"),
    write_mapped,
    write_from_folder,
    lambda: os.makedirs(path()),
    lambda: os.mkdir(path()),
    lambda: os.remove(path()),
    lambda: os.rmdir(path()),
    lambda: shutil.rmtree(os.path.join(path(), chance.choice(NAMES))),
    lambda: os.rename(path(), path()),
    lambda: os.rename(path(), path()),
    lambda: os.symlink(path(), path()),
    lambda: os.link(path(), path(), follow_symlinks=False),
    lambda: os.truncate(path(), chance.randint(0, 100)),
    lambda: os.chmod(path(), chance.choice([0o700, 0o755, 0o711])),
    lambda: os.fchmod(os.open(path(), os.O_RDONLY), 0o750),
    lambda: shutil.copy2(path(), path()),
]

for _ in range(300):
    with contextlib.suppress(OSError, ValueError):
        chance.choice(OPERATIONS)()
