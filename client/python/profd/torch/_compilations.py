"""A phase for each of torch.compile's compilations, with what it compiled and why."""

import re
from types import CodeType
from typing import Any

from profd._imports import when_imported
from profd.torch import _hooks, _phases, _places

_PHASE = "compilation"
_MOST_REMEMBERED = 4096
_MOST_REASON = 300

Facts = dict[str, object]

_counts: dict[tuple[object, ...], int] = {}
_by_compile_id: dict[str, Facts] = {}
_facts: Facts = {}
_is_compiling_backward: list[bool] = []


def _remember(table: dict[Any, Any], key: object, value: object) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > _MOST_REMEMBERED:
        del table[next(iter(table))]


def _code_within(code: CodeType, variables: Any) -> CodeType:
    """PyTorch compiles some modules and functions through a function of its own, `inner`."""
    if code.co_name != "inner" or _places.is_users(code):
        return code
    wrapped = variables.get("fn")
    found = getattr(getattr(type(wrapped), "forward", wrapped), "__code__", None)
    return found if isinstance(found, CodeType) else code


def _place_of(code: CodeType) -> _places.Place:
    """For a library's code, the user's line that calls it."""
    place = _places.of_code(code, code.co_firstlineno)
    return place if _places.is_users(code) else _places.of_caller() or place


def _add(**facts: object) -> None:
    if span := _phases.innermost(_PHASE):
        _facts.update(facts)
        span.set(**facts)


def _begin(*given: Any) -> None:
    global _facts
    _phases.begin(_PHASE)
    code = _code_within(given[0], given[2])
    key = code.co_qualname, code.co_filename, code.co_firstlineno, hash(code.co_code)
    _remember(_counts, key, _counts.get(key, 0) + 1)
    _facts = {}
    _add(**_place_of(code), compiled=_places.name_of(code), count=_counts[key])


def _note_reasons(reasons: Any) -> None:
    """The first is against the latest code, whose id it begins with."""
    if reasons:
        reason = re.sub(r"^\S*\d+/\d+\S*: ", "", reasons[0]).partition("\n")[0]
        _add(reason=" ".join(reason.split())[:_MOST_REASON])


def _note_limit(outcome: Any) -> None:
    is_exceeded, limit = outcome
    if is_exceeded:
        _add(limit=limit)


def _begin_stage(_handler: object, *details: Any) -> None:
    """A backward graph is compiled when it first runs, maybe on another thread."""
    trigger = details[0].callback_trigger.name if details else None
    if trigger == "DYNAMO":
        _remember(_by_compile_id, details[0].compile_id, _facts)
    elif trigger == "LAZY_BACKWARD":
        _is_compiling_backward.append(True)
        _phases.begin(_PHASE)
        if span := _phases.innermost(_PHASE):
            span.set(**_by_compile_id.get(details[0].compile_id, {}), backward=1)


def _end_stage(*_: object) -> None:
    if _is_compiling_backward:
        _is_compiling_backward.pop()
        _phases.end()


def _follow_frames(module: Any) -> None:
    _hooks.follow(module, "_compile", _begin, _phases.end)
    _hooks.follow(module, "get_and_maybe_log_recompilation_reasons", after=_note_reasons)
    _hooks.follow(module, "get_and_maybe_log_recompilation_reason", after=_note_reasons)
    _hooks.follow(module, "exceeds_recompile_limit", after=_note_limit)
    _hooks.follow(module, "exceeds_cache_size_limit", after=_note_limit)


def _follow_stages(module: Any) -> None:
    _hooks.follow(module.CompilationCallbackHandler, "run_start_callbacks", _begin_stage)
    _hooks.follow(module.CompilationCallbackHandler, "run_end_callbacks", _end_stage)


def install() -> None:
    when_imported("torch._dynamo.convert_frame", _follow_frames)
    when_imported("torch._dynamo.callback", _follow_stages)
