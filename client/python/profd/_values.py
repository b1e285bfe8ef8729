"""Turning any object into what an event can hold."""

import numbers
from typing import Any

_INT64 = range(-(2**63), 2**63)
# Reading one of these while PyTorch traces would change the graph, or fix a dynamic size.
_TRACED = frozenset({"SymInt", "SymFloat", "SymBool", "Proxy", "FakeTensor", "FunctionalTensor"})


def is_interruption(error: BaseException) -> bool:
    """Whether a signal's handler raised it. Only a handler is given the frame that is below it."""
    # The first frame may still run, and reading its locals would keep them alive.
    entry = error.__traceback__ and error.__traceback__.tb_next
    while entry is not None:
        frame, entry = entry.tb_frame, entry.tb_next
        for local in list(frame.f_locals.values()) if frame.f_back else ():
            if any(each is frame.f_back for each in (local if type(local) is tuple else [local])):
                return True
    return False


def plain_text(value: object) -> str:
    """Text that is valid as UTF-8 and as a C string."""
    try:
        text = str.__str__(value) if isinstance(value, str) else str(value)
    except Exception as error:
        if is_interruption(error):
            raise
        text = f"<unprintable {type(value).__name__}>"
    return text.encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")


def plain_number(value: Any) -> float:
    """PyTorch warns when a tensor that needs a gradient becomes a float."""
    if type(value).__name__ in _TRACED and type(value).__module__.startswith("torch"):
        raise TypeError("it has no value yet")
    return float(value.item() if hasattr(value, "item") else value)


def plain_value(value: Any) -> int | float | str:
    if isinstance(value, numbers.Integral):
        return int(value) if int(value) in _INT64 else hex(int(value))
    if isinstance(value, numbers.Real):
        return float(value)
    # Printing a tensor would wait for its GPU.
    if hasattr(value, "shape") and hasattr(value, "device") and not isinstance(value, type):
        return plain_text(f"{type(value).__name__}({list(value.shape)}, {value.dtype})")
    return plain_text(value)
