"""str, repr and format."""

from typing import Any

from brushless._native import (
    USE_CONTAINER,
    USE_VALUE,
    USE_VALUES,
    Missing,
    allows,
    checked,
    join,
    lookup,
    special,
    type_name,
    unrecorded,
)
from brushless._polyfills.classes import derives

_DEEPEST_REPR = 4


def _text(result: Any, name: str) -> Any:
    if not derives(str, type(result)):
        raise TypeError(f"{name} returned non-string (type {type_name(type(result))})")
    return result


def to_str(real: Any, value: Any, /) -> Any:
    return _text(special(value, "__str__")(), "__str__")


def _hides_its_repr(value: Any) -> bool:
    """torch gives its structure sequences a new slot, and leaves their __repr__ as it was."""
    return derives(tuple, type(value)) and lookup(type(value), "n_sequence_fields") is not Missing


def to_repr(real: Any, value: Any, /) -> Any:
    if _hides_its_repr(value):
        return unrecorded(real, value)
    return _text(special(value, "__repr__")(), "__repr__")


def to_format(real: Any, value: Any, specification: Any = "", /) -> Any:
    if type(specification) is not str:
        return unrecorded(real, value, specification)
    result = special(value, "__format__")(specification)
    if not derives(str, type(result)):
        raise TypeError(f"__format__ must return a str, not {type_name(type(result))}")
    return result


def object_str(real: Any, value: Any, /) -> Any:
    return unrecorded(real, value) if _hides_its_repr(value) else special(value, "__repr__")()


def object_format(real: Any, value: Any, specification: Any, /) -> Any:
    return str(value) if type(specification) is str and not specification else unrecorded(real, value, specification)


def exception_str(real: Any, exception: Any, /) -> Any:
    arguments = exception.args
    return "" if not arguments else str(arguments[0] if len(arguments) == 1 else arguments)


def join_texts(real: Any, separator: Any, texts: Any, /) -> Any:
    if type(separator) is not str or lookup(type(texts), "__iter__") is Missing:
        return unrecorded(real, separator, texts)
    texts = tuple(texts)
    for text in texts:
        if type(text) is not str:
            return unrecorded(real, separator, texts)
    return join(separator, *texts)


def _is_shallow(sequence: Any, depth: int) -> bool:
    """False for a sequence that may contain itself."""
    for item in sequence:
        if type(item) in (list, tuple) and (depth == 0 or not _is_shallow(item, depth - 1)):
            return False
        if type(item) not in (list, tuple, int, float, str, bool, type(None)) and type(item).__module__ != "torch":
            return False
    return True


def sequence_repr(real: Any, sequence: Any, /) -> Any:
    if type(sequence) not in (list, tuple) or not _is_shallow(sequence, _DEEPEST_REPR):
        return checked(USE_VALUE, real, sequence) if allows(USE_VALUE, sequence) else unrecorded(real, sequence)
    inside = join(", ", *map(repr, sequence))
    if type(sequence) is list:
        return join("", "[", inside, "]")
    return join("", "(", inside, ",)" if len(sequence) == 1 else ")")


def set_repr(real: Any, members: Any, /) -> Any:
    is_plain = type(members) in (set, frozenset) and allows(USE_VALUES, members)
    return checked(USE_VALUES, real, members) if is_plain else unrecorded(real, members)


def size_repr(real: Any, size: Any, /) -> Any:
    return join("", "torch.Size([", join(", ", *map(repr, size)), "])")


def mapping_repr(real: Any, mapping: Any, /) -> Any:
    if real.__objclass__ is not type(mapping):
        return unrecorded(real, mapping)
    if (
        type(mapping) is not dict
        or not allows(USE_CONTAINER, mapping)
        or not _is_shallow([*mapping, *mapping.values()], 1)
    ):
        return checked(USE_VALUE, real, mapping) if allows(USE_VALUE, mapping) else unrecorded(real, mapping)
    entries = []
    for key, value in mapping.items():
        entries.append(join(": ", repr(key), repr(value)))
    return join("", "{", join(", ", *entries), "}")
