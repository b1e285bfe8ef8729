"""Prints what the reader says where it may not or cannot read."""

import ctypes
import errno
import json
import mmap
import os
import platform
import struct
import subprocess
import sys

from probe import call, libc

CALLS = {
    "x86_64": {
        "process_vm_readv": 310,
        "process_vm_writev": 311,
        "pwritev": 296,
        "memfd_create": 319,
    },
    "aarch64": {
        "process_vm_readv": 270,
        "process_vm_writev": 271,
        "pwritev": 70,
        "memfd_create": 279,
    },
}
ACTIONS = {"EPERM": 0x50000 | errno.EPERM, "ENOSYS": 0x50000 | errno.ENOSYS, "KILL": 0x80000000}
LOAD_NUMBER, JUMP_IF_EQUAL, RETURN, ALLOW = 0x20, 0x15, 0x06, 0x7FFF0000
PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 4, 22, 38, 2
NOBODY = 65534


def forbid(action, names):
    steps = [(LOAD_NUMBER, 0, 0, 0)]
    for name in names:
        steps += [(JUMP_IF_EQUAL, 0, 1, CALLS[platform.machine()][name])]
        steps += [(RETURN, 0, 0, ACTIONS[action])]
    steps += [(RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0) == 0


def open_and_read(pid):
    opened = call("open", pid)
    return opened if json.loads(opened)["error"] else call("read")


def sandbox_first(action, *names):
    forbid(action, names)
    return open_and_read(0)


def sandbox_later(action, *names):
    open_and_read(0)
    forbid(action, names)
    return call("read")


def stolen_descriptor():
    """The job closes what it does not know, and its own file gets the reader's number."""
    sandbox_first("KILL", "process_vm_writev")
    links = {
        name: os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")
    }
    (number,) = (int(name) for name, link in links.items() if "profd-stacks" in link)
    os.dup2(os.open("precious", os.O_RDWR | os.O_CREAT), number)
    read = call("read")
    assert os.fstat(number).st_size == 0
    return read


def other(change, *command):
    """The command prints a line when it is ready, and ends with its input."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        if change == "as_nobody":
            os.setresuid(NOBODY, NOBODY, NOBODY)
        if change == "in_sandbox":
            forbid("EPERM", ["process_vm_readv"])
        read = open_and_read(child.pid)
    return call("read") if change == "after_its_end" else read


def overwrite(symbol, offset, value):
    """Makes this interpreter say something else about itself."""
    address = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, symbol)) + int(offset)
    page = ctypes.c_void_p(address & -mmap.PAGESIZE)
    assert libc.mprotect(page, 1, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC) == 0
    word = ctypes.c_uint64.from_address(address)
    before, word.value = word.value, int(value)
    read = open_and_read(0)
    word.value = before
    return read


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
