"""Protobuf messages from dictionaries, by the definitions in proto/profd.proto."""

import functools
import re
from pathlib import Path

PROTO = re.sub(r"//.*", "", (Path(__file__).parents[2] / "proto/profd.proto").read_text())
ENUM = {name: int(value) for name, value in re.findall(r"([A-Z_]+) = (\d+);", PROTO)}
FIELDS = {
    message: {
        name: (kind, int(tag)) for kind, name, tag in re.findall(r"(\w+) (\w+) = (\d+)", body)
    }
    for message, body in re.findall(r"message (\w+) {(.*?)}", PROTO, re.S)
}


@functools.cache
def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def zigzag(number):
    return varint(number << 1 ^ number >> 63)


def encode(message, fields):
    """A field that is None is left out, and a list is a repeated one."""
    parts = []
    for name, value in fields.items():
        kind, tag = FIELDS[message][name]
        number = zigzag if kind.startswith("sint") else varint
        values = value if isinstance(value, list) else [value]
        if value is None:
            continue
        if kind in FIELDS:
            values = [encode(kind, each) for each in values]
        elif kind in ("string", "bytes"):
            values = [each.encode() if isinstance(each, str) else each for each in values]
        elif isinstance(value, list):
            values = [b"".join(map(number, values))]
        else:
            parts.append(varint(tag << 3) + number(value))
            continue
        parts += [varint(tag << 3 | 2) + varint(len(each)) + each for each in values]
    return b"".join(parts)
