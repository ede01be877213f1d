from array import array
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_Class = TypeVar("_Class", bound=type)

# A name, a file and a line. An input has no file.
_Origin = tuple[bytes, bytes | None, int]
# The fields of runtime/notes.h.
Note = tuple[str, str, float, tuple[_Origin, ...], tuple[int, ...]]
# By serial: the steps, and for each run the seconds that each took, as doubles.
Plans = dict[int, tuple[tuple[Note, ...], list[bytes]]]

version: str

class Compiled:
    _target: Callable[..., Any]
    _options: dict[str, Any]
    _plans: Plans
    _counters: dict[str, int]
    _journal: list[tuple[str, str, str, str, str, int, int]]
    def __new__(
        cls,
        target: Callable[..., Any] | None,
        fullgraph: bool,
        dynamic: bool | None,
        freeze: bool,
        debug: bool,
        *,
        compiles_nothing: bool = False,
    ) -> Compiled: ...
    def _share_at_split(self, target: Callable[..., Any], /) -> Compiled: ...
    def _share_with(self, target: Callable[..., Any], /) -> Compiled:
        """One that calls `target`, with this one's options, segments and statistics."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

class Disabled:
    _target: Callable[..., Any]
    def __new__(cls, target: Callable[..., Any]) -> Disabled: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

class Exporter:
    def __new__(cls, path: bytes, targets: str | None, system: str, has_weight_file: bool) -> Exporter: ...
    def add(
        self,
        compiled: Compiled,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        effects: list[tuple[str, int, str, tuple[str, Any, Any, Any] | None]],
        writes: list[tuple[str, Any, bytes]],
        find_ports: Callable[[Any], tuple[tuple[Any, ...], ...] | None],
    ) -> tuple[Any, list[list[int]] | None]:
        """Traces one call, and returns its result.

        `effects` gets the file, line and kind of each Python effect. A store also has the name of its place, the
        dict, list or cell, the key, and the old value. `writes` gets the name, the tensor and the old bytes of each
        write in place. If the call was one recording, `find_ports` is then given its result. That returns the three
        tuples of export/tensors.h, or None to leave the trace out.

        If the trace was added, it also returns a number for each size of each input, which is the same for sizes
        that must be equal.
        """

    def takes(self, sizes: array[int], /) -> bool:
        """Whether a trace so far takes inputs with these sizes, which are int64 and lie in a row."""

    def write(self) -> None: ...

def is_compiling() -> bool: ...
def graph_break() -> None: ...
def reset() -> None: ...
def interpret(function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result: ...
def declare_pure(wrapper_class: _Class, /) -> _Class: ...
def running_compiled() -> Compiled | None: ...
def before_fork() -> None: ...
def after_fork() -> None: ...
def end_watch(tensor: object, /) -> None: ...
def can_reserve_streams() -> bool: ...
def reserve_streams(generator: int, streams: object, head_scores: int, block_scores: int, /) -> None: ...
def draw_from_streams(streams: object, mask: object, chance: float, /) -> None: ...
def settle(tensor: object, /) -> None: ...
def time_plans(function: Callable[[], object], core_count: int = 0, /) -> Plans: ...
def faults() -> dict[str, str]:
    """Starts up as a first compiled call does. Gives the reason for each part or operator that is turned off."""

def torch_surface() -> list[tuple[str, str, str]]:
    """The kind, the part and the name of each row of torch/abi/surface.h. One that may be missing has no part."""

# What the command line measures with.

def spin_multiply_adds(rounds: int, /) -> float:
    """Keeps one core's widest FMA units busy, and returns the floating-point operations done."""

def read_memory(buffer: bytearray, rounds: int, /) -> float:
    """Reads the buffer over and over, and returns the bytes read."""

def release_arenas() -> int:
    """Frees the arenas that are kept between calls, and returns their size in bytes."""

def arena_bytes() -> int:
    """The size of the arenas that are kept between calls."""

def frozen_bytes() -> int:
    """The size of the packed and folded weights that `freeze=True` holds."""

def cache_folder() -> str | None: ...
def target_name() -> str: ...

# What polyfills are written with.

# How a C function uses an argument. recorder/builtins/usage.h describes each.
USE_STORED: bytes
USE_TYPE: bytes
USE_VALUE: bytes
USE_INDEX: bytes
USE_ANNOTATION: bytes
USE_KEY: bytes
USE_CONTAINER: bytes
USE_MUTATED: bytes
USE_ITEMS: bytes
USE_KEYS: bytes
USE_SOME_ITEMS: bytes
USE_SOME_KEYS: bytes
USE_VALUES: bytes
USE_LAZY_ITEMS: bytes
USE_LOCAL: bytes

class Missing:
    """The class itself stands for an absent value, or for the end of an iterator."""

def advance(iterator: Iterator[Any], /) -> Any:
    """The next item, or Missing."""

def allows(use: bytes, value: object, /) -> bool:
    """Whether the recorder can follow this use of the value. False when nothing is being recorded."""

def array_state(array: object, /) -> str | None:
    """The dtype, the shape and the elements of a small, dense array of numbers."""

def flag_value(tensor: object, /) -> bool | None:
    """The truth of a plain tensor of one element."""

def borrow(array: object, /) -> Any:
    """The result of torch.from_numpy, or None if only torch can give it."""

def entered(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a Python function, and not the polyfill that stands for it."""

def exhaust(iterator: Iterator[Any], /) -> Any:
    """Ends a sequence's iterator or a reversed for good, and gives Missing."""

def checked(usage: bytes, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a C function that uses its arguments as `usage` says, such as USE_MUTATED + USE_KEY."""

def unrecorded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes the call between two segments."""

def purely(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a builtin whose result depends on its arguments' values alone."""

def join(separator: str, /, *texts: str) -> str: ...
def lookup(cls: type, name: str, /) -> Any:
    """What the class's MRO holds, unbound, or Missing."""

def special(instance: object, name: str, /) -> Any:
    """The special method, bound, or Missing."""

def read_descriptor(descriptor: object, instance: object, /) -> Any: ...
def mapping_of(view: object, /) -> Any:
    """The mapping behind a dict view or a mapping proxy."""

def parts(instance: object, /) -> tuple[Any, ...]:
    """The __reduce__ of a builtin iterator or getter."""

def fields(iterator: Iterator[Any], /) -> tuple[Any, ...]:
    """The state of one of itertools' iterators, as iterator_fields.c lists it."""

def set_field(iterator: Iterator[Any], index: int, value: object, /) -> None: ...
def warning_filters() -> list[tuple[Any, ...]]: ...
def take_count(iterator: enumerate[Any], /) -> int: ...
def traceback_of(exception: BaseException, /) -> TracebackType | None: ...
def type_name(cls: type, /) -> str:
    """The name that CPython's messages use."""
