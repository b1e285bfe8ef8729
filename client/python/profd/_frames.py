"""Whether the block that is entering a span will hand its thread to other code before it ends."""

import dis
import functools
from types import CodeType, FrameType

_CAN_YIELD = sum(
    bit
    for bit, name in dis.COMPILER_FLAG_NAMES.items()
    if name in ("GENERATOR", "COROUTINE", "ITERABLE_COROUTINE", "ASYNC_GENERATOR")
)

# These enter a context for their caller's block.
_RELAYS = frozenset({"__enter__", "__aenter__", "enter_context", "enter_async_context"})


def may_suspend(code: CodeType) -> bool:
    return bool(code.co_flags & _CAN_YIELD) or code.co_name in _RELAYS


def will_suspend(frame: FrameType | None) -> bool:
    while frame is not None and may_suspend(frame.f_code):
        code, caller = frame.f_code, frame.f_back
        if code.co_name not in _RELAYS:
            if not _block_yields(code, frame.f_lasti):
                return False
            # The one yield of a @contextmanager is its caller's block.
            if caller is None or caller.f_code.co_name != "__enter__":
                return True
        frame = caller
    return False


@functools.lru_cache(maxsize=4096)
def _block_yields(code: CodeType, offset: int) -> bool:
    """The block is what the `with` statement's handler covers, through any handlers within it.

    Python 3.14 enters with a plain call, so a call that is followed by a block counts as one.
    """
    bytecode = dis.Bytecode(code)
    entries = vars(bytecode)["exception_entries"]
    instructions = list(bytecode)
    names = {instruction.offset: instruction.opname for instruction in instructions}

    def handlers(at: int) -> list[int]:
        chain: list[int] = []
        while found := [e.target for e in entries if e.start <= at < e.end]:
            if (at := found[0]) in chain:
                break
            chain.append(at)
        return chain

    following = next(each.offset for each in instructions if each.offset > offset)
    own = [at for at in handlers(following) if at not in handlers(offset)][:1]
    yields = [at for at, name in names.items() if name == "YIELD_VALUE"]
    if not own or names.get(own[0] + 2) != "WITH_EXCEPT_START":
        return bool(yields)
    return any(own[0] in handlers(at) for at in yields)
