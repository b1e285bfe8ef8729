"""Usage: python_layouts.py INCLUDE_FOLDER... > client/stacks/python_layouts.inc

Prints where CPython keeps what the stack reader needs, for each folder that has a Python.h. The
compiler in $CC works the numbers out, and nothing is run, so it may be a cross-compiler.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

NEWEST = 14
FIRST_TO_DESCRIBE_ITSELF = 13


class Field(NamedTuple):
    name: str
    value: str
    described_as: str = ""
    first: int = 10
    last: int = NEWEST


def at(structure: str, member: str) -> str:
    return f"offsetof({structure}, {member})"


RUNTIME, INTERPRETER, THREAD = "_PyRuntimeState", "PyInterpreterState", "PyThreadState"
GIL, FRAME, CODE = "struct _gil_runtime_state", "_PyInterpreterFrame", "PyCodeObject"
GC = "struct _gc_runtime_state"

FIELDS = [
    Field("runtime_interpreters", at(RUNTIME, "interpreters.head"),
          "runtime_state.interpreters_head"),
    Field("runtime_gil", at(RUNTIME, "ceval.gil"), last=11),
    Field("interpreter_next", at(INTERPRETER, "next"), "interpreter_state.next"),
    Field("interpreter_threads", at(INTERPRETER, "tstate_head"), last=10),
    Field("interpreter_threads", at(INTERPRETER, "threads.head"),
          "interpreter_state.threads_head", 11),
    Field("interpreter_runtime", at(INTERPRETER, "runtime"), last=12),
    Field("interpreter_gil", at(INTERPRETER, "ceval.gil"), "interpreter_state.ceval_gil", 12),
    Field("interpreter_garbage", at(INTERPRETER, "gc"), "interpreter_state.gc"),
    Field("garbage_is_collecting", at(GC, "collecting"), "gc.collecting"),
    Field("garbage_totals_size", f"{at(GC, 'collecting')} - {at(GC, 'generation_stats')}"),
    Field("gil_interval", at(GIL, "interval")),
    Field("gil_holder", at(GIL, "last_holder")),
    Field("gil_locked", at(GIL, "locked")),
    Field("gil_switches", at(GIL, "switch_number")),
    Field("gil_condition", at(GIL, "cond")),
    Field("thread_previous", at(THREAD, "prev"), "thread_state.prev"),
    Field("thread_next", at(THREAD, "next"), "thread_state.next"),
    Field("thread_interpreter", at(THREAD, "interp"), "thread_state.interp"),
    Field("thread_top", at(THREAD, "frame"), last=10),
    Field("thread_top", at(THREAD, "cframe"), first=11, last=12),
    Field("thread_top", at(THREAD, "current_frame"), "thread_state.current_frame", 13),
    Field("thread_loop", at(THREAD, "cframe"), last=12),
    Field("thread_pthread", at(THREAD, "thread_id"), "thread_state.thread_id"),
    Field("thread_identity", at(THREAD, "id"), last=10),
    Field("thread_identity", at(THREAD, "native_thread_id"), "thread_state.native_thread_id", 11),
    Field("thread_attachment", at(THREAD, "state"), first=13),
    Field("loop_frame", at("_PyCFrame", "current_frame"), first=11, last=12),
    Field("frame_previous", at("PyFrameObject", "f_back"), last=10),
    Field("frame_previous", at(FRAME, "previous"), "interpreter_frame.previous", 11),
    Field("frame_code", at("PyFrameObject", "f_code"), last=10),
    Field("frame_code", at(FRAME, "f_code"), first=11, last=12),
    Field("frame_code", at(FRAME, "f_executable"), "interpreter_frame.executable", 13),
    Field("frame_instruction", at("PyFrameObject", "f_lasti"), last=10),
    Field("frame_instruction", at(FRAME, "prev_instr"), first=11, last=12),
    Field("frame_instruction", at(FRAME, "instr_ptr"), "interpreter_frame.instr_ptr", 13),
    Field("frame_state", at("PyFrameObject", "f_state"), last=10),
    Field("frame_state", at(FRAME, "stacktop"), first=11, last=13),
    Field("frame_is_entry", at(FRAME, "is_entry"), first=11, last=11),
    Field("frame_owner", at(FRAME, "owner"), "interpreter_frame.owner", 11),
    Field("frame_copy", "", "interpreter_frame.tlbc_index", 14),
    Field("frame_size", at("PyFrameObject", "f_blockstack"), last=10),
    Field("frame_size", at(FRAME, "localsplus"), "interpreter_frame.localsplus", 11),
    Field("frame_object_size", "sizeof(PyFrameObject)", last=10),
    Field("frame_object_size",
          f"{at('PyFrameObject', '_f_frame_data')} + {at(FRAME, 'localsplus')}", first=11, last=12),
    Field("code_name", at(CODE, "co_name"), last=10),
    Field("code_name", at(CODE, "co_qualname"), "code_object.qualname", 11),
    Field("code_file", at(CODE, "co_filename"), "code_object.filename"),
    Field("code_lines", at(CODE, "co_linetable"), "code_object.linetable"),
    Field("code_first_line", at(CODE, "co_firstlineno"), "code_object.firstlineno"),
    Field("code_flags", at(CODE, "co_flags")),
    Field("code_copies", "", "code_object.co_tlbc", 14),
    Field("code_size", f"sizeof({CODE})", last=10),
    Field("code_size", at(CODE, "co_code_adaptive"), "code_object.co_code_adaptive", 11),
    Field("object_type", at("PyObject", "ob_type"), "pyobject.ob_type"),
    Field("object_length", at("PyVarObject", "ob_size"), "bytes_object.ob_size"),
    Field("type_name", at("PyTypeObject", "tp_name"), "type_object.tp_name"),
    Field("bytes_data", at("PyBytesObject", "ob_sval"), "bytes_object.ob_sval"),
    Field("string_state", at("PyASCIIObject", "state"), "unicode_object.state"),
    Field("string_kind_shift", "kind_shift()"),
    Field("string_ascii_size", "sizeof(PyASCIIObject)", "unicode_object.asciiobject_size"),
    Field("string_size", "sizeof(PyUnicodeObject)", "unicode_object.size"),
]  # fmt: skip

PROGRAM = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <stddef.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
#ifndef Py_GIL_DISABLED
#define Py_GIL_DISABLED 0
#endif
#define SAY(name, value) __asm__ volatile("\\n# profd " name " %c0" : : "i"((long)(value)))

static inline __attribute__((always_inline)) int kind_shift(void)
{
    PyASCIIObject string;
    unsigned bits;
    __builtin_memset(&string, 0, sizeof string);
    string.state.kind = 1;
    __builtin_memcpy(&bits, &string.state, sizeof bits);
    return __builtin_ctz(bits);
}

void say(void)
{
    SAY("minor", PY_MINOR_VERSION);
    SAY("is_free_threaded", Py_GIL_DISABLED);
"""


def statement(field: Field, minor: int) -> str:
    if field.described_as and minor >= FIRST_TO_DESCRIBE_ITSELF:
        place = at("_Py_DebugOffsets", field.described_as)
        return f'SAY("described_at.{field.name}", {place});'
    return f'SAY("known.{field.name}", {field.value});'


def layout(headers: Path) -> str:
    version = (headers / "patchlevel.h").read_text()
    minor = int(re.findall(r"define PY_MINOR_VERSION\s+(\d+)", version)[0])
    statements = [statement(field, minor) for field in FIELDS if field.first <= minor <= field.last]
    assembly = subprocess.run(
        [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-S", f"-I{headers}", "-xc", "-", "-o-"],
        input=PROGRAM + "\n".join(statements) + "}",
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    numbers = re.findall(r"profd (\S+) (\d+)", assembly)
    return "{\n" + "".join(f"    .{name} = {value},\n" for name, value in numbers) + "},\n"


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print("/* Made by `make python-layouts`. */")
    print("".join(dict.fromkeys(layout(Path(folder)) for folder in sys.argv[1:])), end="")
