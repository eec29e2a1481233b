"""trace.py BINARY COPY COMMAND...: prints each function of BINARY that COMMAND runs.

COPY is written with a breakpoint at the start of every function, and COMMAND must run that. This needs x86-64. It also
needs root, since Stockade's processes are not dumpable.
"""

import ctypes
import os
import signal
import subprocess
import sys
from pathlib import Path

CONT, PEEKUSER, POKEUSER, SEIZE = 7, 3, 6, 0x4206
# Follow fork, vfork and clone, and kill what is left at the end.
OPTIONS = 0x2 | 0x4 | 0x8 | 0x100000
ALL_CHILDREN = 0x40000000
INSTRUCTION_POINTER = 16 * 8
BREAKPOINT = 0xCC

ptrace = ctypes.CDLL(None).ptrace
ptrace.restype = ctypes.c_long
ptrace.argtypes = [ctypes.c_long] * 4


def functions(binary):
    """Their names, by their offsets in the file."""
    lines = subprocess.check_output(["readelf", "--wide", "--sections", "--symbols", binary], text=True).splitlines()
    rows = [line.replace("[ ", "[").split() for line in lines]
    address, offset = next((int(row[3], 16), int(row[4], 16)) for row in rows if row[1:2] == [".text"])
    return {int(row[1], 16) - address + offset: row[7] for row in rows if row[3:4] == ["FUNC"] and row[2] != "0"}


def offset_in(file, thread, address):
    for row in map(str.split, Path(f"/proc/{thread}/maps").read_text().splitlines()):
        start, end = (int(bound, 16) for bound in row[0].split("-"))
        if start <= address < end and row[4] == str(file.stat().st_ino):
            return address - start + int(row[2], 16)
    raise ProcessLookupError


def start(command):
    child = os.fork()
    if child == 0:
        os.dup2(2, 1)
        signal.raise_signal(signal.SIGSTOP)
        os.execvp(command[0], command)
    os.waitpid(child, os.WUNTRACED)
    if ptrace(SEIZE, child, 0, OPTIONS) != 0:
        os.kill(child, signal.SIGKILL)
        sys.exit("cannot trace the command; run this as root")
    os.kill(child, signal.SIGCONT)
    return child


def main(binary, copy, command):
    names, original, seen = functions(binary), binary.read_bytes(), set()
    patched = bytearray(original)
    for offset in names:
        patched[offset] = BREAKPOINT
    copy.write_bytes(patched)
    copy.chmod(0o755)

    def step_back(thread):
        address = ptrace(PEEKUSER, thread, INSTRUCTION_POINTER, 0) - 1
        offset = offset_in(copy, thread, address)
        with open(f"/proc/{thread}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), original[offset : offset + 1], address)
        ptrace(POKEUSER, thread, INSTRUCTION_POINTER, address)
        seen.add(names[offset])

    child = start(command)
    while True:
        thread, status = os.waitpid(-1, ALL_CHILDREN)
        if not os.WIFSTOPPED(status):
            if thread == child:
                print(*seen, sep="\n")
                return os.waitstatus_to_exitcode(status)
            continue
        is_event, number = status >> 16 != 0, os.WSTOPSIG(status)
        if not is_event and number == signal.SIGTRAP:
            try:
                step_back(thread)
            except OSError:
                # Its process was killed meanwhile.
                continue
        ptrace(CONT, thread, 0, 0 if is_event or number == signal.SIGTRAP else number)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
