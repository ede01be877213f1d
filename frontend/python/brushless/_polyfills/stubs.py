"""Functions that run a single CPython instruction, so that its rare cases and messages stay CPython's own."""

import inspect
import opcode
import types
from collections.abc import Callable

# Decoded code refers to these without owning them, so none may be replaced, even by another thread.
_stubs: dict[tuple[object, ...], Callable[..., tuple[object, ...]]] = {}


def _template() -> None:
    pass


def _encode(name: str, argument: int) -> bytes:
    operation = opcode.opmap[name]
    prefix = _encode("EXTENDED_ARG", argument >> 8) if argument > 0xFF else b""
    sizes = opcode._inline_cache_entries  # type: ignore[attr-defined]
    caches = sizes.get(name, 0) if isinstance(sizes, dict) else sizes[operation]
    return prefix + bytes([operation, argument & 0xFF]) + bytes(2 * caches)


def stub_for(
    operation: str, argument: int, input_count: int, output_count: int, name: str | None, may_await: bool
) -> Callable[..., tuple[object, ...]]:
    """A function from the instruction's inputs to a tuple of the values that it leaves on top.

    It has no RESUME instruction, so CPython leaves its frame out of tracebacks and sys._getframe.
    """
    key = (operation, argument, input_count, output_count, name, may_await)
    if key in _stubs:
        return _stubs[key]
    number = opcode.opmap[operation]
    depth = input_count + opcode.stack_effect(number, argument if number >= opcode.HAVE_ARGUMENT else None)
    instructions = [("LOAD_FAST", slot) for slot in range(input_count)]
    instructions += [(operation, argument), ("BUILD_TUPLE", output_count)]
    instructions += [("SWAP", 2), ("POP_TOP", 0)] * (depth - output_count)
    instructions += [("RETURN_VALUE", 0)]
    units = b"".join(_encode(*instruction) for instruction in instructions)
    no_location = b"\xf8"
    code = _template.__code__.replace(
        co_name=operation,
        co_qualname=operation,
        co_code=units,
        co_linetable=no_location * (len(units) // 2),
        co_argcount=input_count,
        co_nlocals=input_count,
        co_varnames=tuple(f"input{slot}" for slot in range(input_count)),
        co_names=() if name is None else (name,),
        co_stacksize=input_count + depth + 1,
        co_flags=_template.__code__.co_flags | (inspect.CO_ITERABLE_COROUTINE if may_await else 0),
    )
    return _stubs.setdefault(key, types.FunctionType(code, globals()))
