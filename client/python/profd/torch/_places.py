"""Places in the user's own code, as an event's arguments."""

import os
import re
import sys
from types import CodeType, FrameType

Place = dict[str, object]

_FOLDERS = [os.path.dirname(path) for path in (os.__file__, os.path.dirname(__file__))]
_LIBRARY = re.compile(
    "|".join(
        [
            "<(frozen |eval_with_key)",
            ".*/(site|dist)-packages/",
            *(f"{re.escape(f)}/" for f in _FOLDERS),
        ]
    )
)
# The part of a compiled function after a break in its graph.
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.*?)(?:_at_\d+)+")


def name_of(code: CodeType) -> str:
    resumed = _RESUMED.fullmatch(code.co_name)
    return resumed[1] if resumed else code.co_qualname


def is_users(code: CodeType) -> bool:
    return not _LIBRARY.match(code.co_filename)


def of_code(code: CodeType, line: int) -> Place:
    return {"function": name_of(code), "file": code.co_filename, "line": line}


def of_caller() -> Place:
    """Empty if no frame is the user's."""
    frame: FrameType | None = sys._getframe()
    while frame and not is_users(frame.f_code):
        frame = frame.f_back
    return of_code(frame.f_code, frame.f_lineno) if frame else {}
