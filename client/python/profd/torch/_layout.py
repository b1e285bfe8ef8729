"""The self-test. It makes objects whose contents it knows, and finds where this PyTorch keeps them.

client/collectors/torch/layout.h lists the results. The tensors here are empty, and the operators
only make views, so that no allocator, kernel or pool of threads is set up before the job does it.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from profd.torch._library import library
from profd.torch._probing import Memory, MismatchError, aside, blank_calls, check, settle, watch

_OPERATOR, _BACKWARD, _SCRIPT, _RANGE = 0, 1, 2, 7
_RANGE_NAME = "profd self-test"
_VALUE_SIZE = 16
# More than any of these objects has.
_OBJECT_SIZE = 1024
_UNUSUAL = 7919

# A c10::IValue: its number or address, and its tag.
Value = tuple[int, int]

_internal: Any = torch._C


def _in_all(places: Iterable[set[int]]) -> set[int]:
    first, *others = places
    return first.intersection(*others)


def _first(places: Iterable[int]) -> list[int]:
    """For an object of unknown size: a later place may be in its neighbour."""
    return sorted(places)[:1]


def _empty(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


def _run_range(*inputs: object) -> None:
    autograd = _internal._autograd
    autograd._record_function_with_args_exit(
        autograd._record_function_with_args_enter(_RANGE_NAME, *inputs)
    )


def _find_in_blank_calls() -> Memory:
    scopes = _RANGE, _OPERATOR, _SCRIPT, _BACKWARD
    first, *plain, last = blank_calls((0, True), *((each, False) for each in scopes), (0, True))
    scope_places = (call.places(each, kind="B") for call, each in zip(plain, scopes, strict=True))
    scope = settle("call_scope", _in_all(scope_places))
    is_set = first.places(1, kind="B") & last.places(1, kind="B")
    places = {place for place in is_set if not any(call.content[place] for call in plain)}
    settle("call_is_async", places)
    # The first thread's number is 1, as other fields are.
    settle("call_thread", first.places(library().thread()) & {scope - 8})
    return plain[0]


def _find_in_real_calls(blank: Memory) -> None:
    """A backward node is called directly, as the engine would start threads and look for GPUs."""
    calls: dict[str, Memory] = {}
    leaf, gradient = _empty(3, 0).requires_grad_(), _empty(0, 3)
    sequence = library().sequence()

    def run() -> None:
        node: Any = leaf.transpose(0, 1).grad_fn
        node(gradient)
        _run_range()

    watch(run, lambda address, name: calls.setdefault(name, Memory.at(address, len(blank.content))))
    names = "aten::transpose", "aten::as_strided", "TransposeBackward0", _RANGE_NAME
    if absent := [name for name in names if name not in calls]:
        raise MismatchError(f"no callback saw {absent[0]}")
    forward, inner, backward, ranged = (calls[name] for name in names)
    scope_places = forward.places(_OPERATOR, kind="B") & backward.places(_BACKWARD, kind="B")
    settle(
        "call_scope", scope_places & _in_all(c.places(_RANGE, kind="B") for c in (blank, ranged))
    )
    numbered = forward.places(sequence) & backward.places(sequence)
    settle("call_sequence", numbered & blank.places(-1) & ranged.places(-1))
    zeros = blank.places(0) & forward.places(0) & ranged.places(0)
    settle("call_forward_thread", zeros & backward.places(library().thread()))
    ones = forward.places(1, kind="B") & inner.places(1, kind="B")
    zeros = _in_all(call.places(0, kind="B") for call in (blank, backward, ranged))
    settle("call_has_schema", (place for place in ones & zeros if place % 8 == 0))


def find_calls() -> None:
    with aside():
        _find_in_real_calls(_find_in_blank_calls())


def _values_at(address: int, count: int) -> list[Value]:
    memory = Memory.at(address, count * _VALUE_SIZE)
    offsets = range(0, count * _VALUE_SIZE, _VALUE_SIZE)
    return [(memory.number(offset), memory.number(offset + 8, "I")) for offset in offsets]


def _vectors_in(address: int, count: int) -> dict[int, list[Value]]:
    """Each vector of that many values in the object, by its offset."""
    owner = Memory.at(address, _OBJECT_SIZE)
    return {
        offset: _values_at(owner.number(offset), count)
        for offset in range(0, _OBJECT_SIZE, 8)
        if owner.number(offset + 8) - owner.number(offset) == count * _VALUE_SIZE
    }


def _inspect_input(subject: object, inspect: Callable[[Value], None]) -> None:
    """Finds a call's inputs, and shows how `subject` looks among them."""
    (blank,) = blank_calls((_RANGE, False))
    tensor = _empty(0)
    inputs = tensor, _UNUSUAL, subject, tensor
    seen = []

    def find(address: int, name: str) -> None:
        if name != _RANGE_NAME:
            return
        call = Memory.at(address, len(blank.content))
        places = blank.places(0, 0) & {place - 8 for place in call.places(len(inputs))}
        found = {place: _values_at(call.number(place), len(inputs)) for place in places}
        known = tensor._cdata, _UNUSUAL
        fits = (place for place, each in found.items() if (each[0][0], each[1][0]) == known)
        first, number, value, last = found[settle("call_inputs", fits)]
        if first != last or len({first[1], number[1], value[1]}) != 3:
            raise MismatchError("inputs have other tags")
        settle("tag_tensor", [first[1]])
        settle("tag_integer", [number[1]])
        inspect(value)
        seen.append(value)

    watch(lambda: _run_range(*inputs), find)
    if not seen:
        raise MismatchError(f"no callback saw {_RANGE_NAME}")


def _find_lists() -> None:
    tensors = [_empty(0) for _ in range(3)]

    def inspect(value: Value) -> None:
        wanted = [tensor._cdata for tensor in tensors]
        vectors = _vectors_in(value[0], len(tensors)).items()
        places = (place for place, items in vectors if [item[0] for item in items] == wanted)
        settle("list_items", _first(places))
        settle("tag_list", [value[1]])

    _inspect_input(tensors, inspect)


def _inside(tensor: torch.Tensor) -> Memory:
    return Memory.at(tensor._cdata, _OBJECT_SIZE)


def _find_sizes() -> None:
    """Five sizes fit in the tensor, and more lie apart."""
    few, many = (3, 0, 7, 2, 11), (3, 0, 7, 2, 11, 13)
    small, large = _empty(*few), _empty(*many)
    inside = _inside(large)
    places = _inside(small).places(len(few), *few) & inside.places(len(many))
    apart = {place: Memory.at(inside.number(place + 8), 8 * len(many)) for place in places}
    settle("tensor_sizes", _first(place for place in places if apart[place].places(*many)))


def _find_traits() -> None:
    numbers = {torch.int16: 2, torch.float64: 7, torch.bool: 11, torch.bfloat16: 15}
    typed = {number: _empty(0, dtype=dtype) for dtype, number in numbers.items()}
    places = _in_all(_inside(tensor).places(number, kind="H") for number, tensor in typed.items())
    start = settle("tensor_type", _first(places))

    class Wrapper(torch.Tensor):
        __torch_dispatch__: Any = classmethod(lambda *_: NotImplemented)

    def wrap(policy: str | None) -> torch.Tensor:
        make: Any = torch.Tensor._make_wrapper_subclass
        made: torch.Tensor = make(Wrapper, (0,), device="cpu", dispatch_sizes_strides_policy=policy)
        return made

    keeping = [*typed.values(), wrap(None), wrap("strides")]
    computing = [wrap("sizes"), torch._to_functional_tensor(_empty(0))]
    keys = (
        _inside(tensor).places(_internal._dispatch_keys(tensor).raw_repr(), kind="Q")
        for tensor in keeping[-3:]
    )
    end = settle("tensor_keys", _first(_in_all(keys)))

    def flags(tensor: torch.Tensor) -> int:
        return int.from_bytes(_inside(tensor).content[start:end], "little")

    bits = -1
    for tensor in computing:
        bits &= flags(tensor)
    for tensor in keeping:
        bits &= ~flags(tensor)
    places = {8 * start + bit for bit in range(bits.bit_length()) if bits >> bit & 1}
    settle("tensor_computes_sizes", _first(places))


def _find_extras() -> None:
    """They come with the first rare thing that a tensor is given, such as this message."""
    tensor = _empty(0)
    zeros = _inside(tensor).places(0)
    _internal._set_storage_access_error_msg(tensor, _RANGE_NAME)
    settle("tensor_extras", _first(zeros - _inside(tensor).places(0)))


def _find_keys() -> None:
    def bits(name: str) -> int:
        return int(_internal.DispatchKeySet(getattr(_internal.DispatchKey, name)).raw_repr())

    settle("key_nested", [bits("NestedTensor")])
    settle("key_python", [bits("Python")])
    settle("key_meta", [bits("Meta") & ~bits("CPU")])
    settle("key_cpu", [bits("CPU") & ~bits("Meta")])


def find_inputs() -> None:
    check(library().open_tensors())
    with aside():
        _find_lists()
        _find_sizes()
        _find_traits()
        _find_extras()
        _find_keys()


def find_losses() -> None:
    check(library().open_passes())
    with aside():
        whole = torch.frombuffer(bytearray(4 * _UNUSUAL), dtype=torch.float32)
        view, storage = whole.as_strided((7, 11), (13, 2), 1237), whole.untyped_storage()
        settle("keys_plain", [_internal._dispatch_keys(view).raw_repr()])
        settle("python_tensor", Memory.at(id(view), view.__sizeof__()).places(view._cdata))
        settle("tensor_count", _first(_inside(view).places(7 * 11)))
        settle("tensor_start", _first(_inside(view).places(1237)))
        settle("tensor_storage", _first(_inside(view).places(storage._cdata)))
        in_storage = Memory.at(storage._cdata, _OBJECT_SIZE)
        settle("storage_items", _first(in_storage.places(storage.data_ptr())))
        settle("storage_size", _first(in_storage.places(4 * _UNUSUAL)))


def _find_handle() -> None:
    calls = blank_calls(*[(_RANGE, False)] * 4)

    def rises(place: int) -> bool:
        numbers = [call.number(place) for call in calls]
        return numbers == sorted(set(numbers)) and 0 < numbers[-1] - numbers[0] < 1 << 24

    settle("call_handle", filter(rises, range(0, len(calls[0].content), 8)))


def _find_in_group(group: Any, rank: int, size: int) -> tuple[int, int]:
    """Among a call's inputs a group is an object, whose one slot has its address. Gives the offset
    of the slots, and that address."""
    found = []

    def inspect(value: Value) -> None:
        for place, ((address, tag),) in _vectors_in(value[0], 1).items():
            if ranks := Memory.at(address, _OBJECT_SIZE).places(rank, size, kind="i"):
                settle("group_size", [min(ranks) + 4])
                settle("tag_object", [value[1]])
                settle("tag_capsule", [tag])
                found.append((place, address))
                return

    _inspect_input(group.boxed(), inspect)
    settle("object_slots", (place for place, _ in found))
    return found[0]


def _address_of(group: Any, slots: int) -> int:
    found = []
    _inspect_input(group.boxed(), lambda value: found.extend(_vectors_in(value[0], 1)[slots]))
    return found[0][0]


def find_groups(real: Any, rehearses: bool) -> None:
    """Only a real group has a name. All else is found in one that is connected to nothing."""
    kind: Any = torch.distributed.ProcessGroup
    with aside():
        _find_handle()
        rank, size = _UNUSUAL - 2, _UNUSUAL
        group = kind(rank, size)
        slots, address = _find_in_group(group, rank, size)
        places = Memory.at(address, _OBJECT_SIZE).places(0)
        for count, device in enumerate(("cpu", "meta"), 1):
            group._register_backend(torch.device(device), kind.BackendType.CUSTOM, None)
            places &= Memory.at(address, _OBJECT_SIZE).places(count)
        settle("group_devices", _first(places))
        if real is not None and real._device_types:
            name = real.group_name.encode()
            check(library().open_collectives(rehearses, _address_of(real, slots), name))
        else:
            check(library().open_collectives(rehearses, None, None))
