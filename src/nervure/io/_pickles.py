"""Reading pickled arrays as plain data.

`pickle.Unpickler` is unsafe even with a list of allowed names: a memo index allocates by its value, a deeply
nested key overflows the stack, and NumPy's `__setstate__` can be given raw pointers. Here the opcodes only
fill lists, dicts and inert `Call` records; nothing that the file names is imported or called.
"""

import pickletools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from nervure.io._files import File, quoted

_ALLOWED = re.compile(
    r"numpy (?:ndarray|dtype)|numpy\._?core\.(?:multiarray (?:_reconstruct|scalar)|numeric _frombuffer)"
    r"|scipy\.sparse(?:\._?csr)? csr_(?:matrix|array)|collections defaultdict"
    r"|(?:__builtin__|builtins) (?:list|bytes)|_codecs encode"
)
_LITERAL = re.compile(r"BININT[12]?|LONG1|BINFLOAT|(?:SHORT_)?BIN(?:STRING|BYTES|UNICODE)8?|BYTEARRAY8")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
# A pickle can name one long string again for two bytes, so what is copied at each mention must be short.
_LONGEST_TEXT, _LONGEST_SCALAR = 1024, 8


@dataclass(eq=False, repr=False)
class Call:
    """An object that the pickle asks for: `name(*args)`, then given `state`."""

    name: str
    args: Any
    state: Any = None


def read_pickle(file: File, data: bytes) -> Any:
    """The content of a pickle of protocol 2 or later. Tuples come back as lists."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def pop(count: int | None) -> list[Any]:
        """The top `count` items, or those above the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        items, stack[start:] = stack[start:], []
        return items

    for opcode, arg, _ in pickletools.genops(data):
        match opcode.name:
            case name if _LITERAL.fullmatch(name):
                stack.append(arg)
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if arg is None else arg] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[arg or 0])
            case "EMPTY_LIST" | "EMPTY_TUPLE":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3" as name:
                stack.append(pop(None if name == "TUPLE" else int(name[-1])))
            case "APPEND" | "APPENDS" as name:
                items = pop(1 if name == "APPEND" else None)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS" as name:
                items = pop(2 if name == "SETITEM" else None)
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                name = " ".join(pop(2) if arg is None else [arg])
                if not _ALLOWED.fullmatch(name):
                    raise file.error(f"asks for {quoted(name.replace(' ', '.'))}, which is not array data")
                stack.append(Call(name.partition(" ")[2], None))
            case "REDUCE" | "NEWOBJ":
                function, args = pop(2)
                stack.append(_call(function.name, args))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case name:
                raise file.error(
                    f"uses the pickle opcode {name}; only arrays of protocol 2 or later are read"
                )
    return stack.pop()


def _call(name: str, args: Any) -> Any:
    if name == "defaultdict":
        return {}
    if name == "scalar":
        if (values := _values(*args)).nbytes > _LONGEST_SCALAR:
            raise ValueError("a scalar holds several numbers")
        return values[0].item()
    return Call(name, args)


def _values(dtype: Call, raw: Any) -> np.ndarray:
    code, order = dtype.args[0], dtype.state[1]
    if not (re.fullmatch(r"[biuf][1248]", code) and re.fullmatch(r"[<>|=]", order)):
        raise ValueError("an array does not hold plain numbers")
    if isinstance(raw, Call):  # how Python 3 writes bytes in protocol 2
        raw = raw.args[0] if raw.args else b""
    return np.frombuffer(raw.encode("latin-1") if isinstance(raw, str) else raw, order + code)


def as_array(pickled: Any) -> np.ndarray:
    """The array that a `Call` describes."""
    if not isinstance(pickled, Call) or pickled.name not in ("_reconstruct", "_frombuffer"):
        raise ValueError("expected a NumPy array")
    if pickled.name == "_frombuffer":
        raw, dtype, shape, order = pickled.args[:4]
    else:
        _, shape, dtype, order, raw = pickled.state
    return _values(dtype, raw).reshape(
        as_integers(shape).tolist(), order="F" if order in (True, "F") else "C"
    )


def as_text(pickled: Any) -> str:
    """A string, or bytes as Python 2 and 3 write them."""
    if isinstance(pickled, Call) and pickled.name == "encode":
        pickled = pickled.args[0]
    if not isinstance(pickled, str | bytes):
        raise ValueError("expected text")
    if len(pickled) > _LONGEST_TEXT:
        raise ValueError(f"a name has over {_LONGEST_TEXT:,} characters")
    return pickled.decode("latin-1") if isinstance(pickled, bytes) else pickled.encode().decode()


def as_integers(pickled: Any) -> np.ndarray:
    """A flat list of integers as int64. Nested lists can share parts, and NumPy would expand them."""
    if not isinstance(pickled, list) or not all(type(item) is int for item in pickled):
        raise ValueError("expected a list of integers")
    return np.array(pickled, np.int64)
