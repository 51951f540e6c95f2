"""The public calls that a sample makes, and each of them again with one number as nobody should pass it."""

import inspect
import re
import sys
from numbers import Real

import numpy as np

import nervure as nv
from nervure.graph import geometry, ops, sampling

VALUES = (
    *(-(2**63), -2, -1, 0, 2**31 - 1, 2**31, 2**62, np.int64(2**62), 2**63 - 1, 2**63, 10**30),
    *(np.nan, np.inf, -np.inf, 1e-300, 2.0, 1e300, None, "two"),
)


def _public_functions():
    for module in (nv.dense, nv.graph, geometry, ops, sampling, nv.points, nv.sequence):
        for public in (getattr(module, name) for name in module.__all__):
            names = dir(public) if inspect.isclass(public) else ()
            methods = [getattr(public, name) for name in names if name[0] != "_" or name == "__init__"]
            yield from filter(inspect.isfunction, [public, *methods])


def _identity(code, enclosed):
    """Functions from one factory, such as `max_pool1d` and `max_pool2d`, share their code."""
    return code, *(id(enclosed[name]) for name in code.co_freevars)


FUNCTIONS = {
    _identity(inner.__code__, inspect.getclosurevars(inner).nonlocals): function
    for function in _public_functions()
    for inner in [inspect.unwrap(function)]
}
CODES = {code for code, *_ in FUNCTIONS}


def public_calls(run):
    """The outermost public functions that `run()` calls, each with all the arguments of its first call."""
    calls, inside = {}, []

    def note(frame, event, _):
        if event == "return" and inside == [frame]:
            inside.clear()
        elif event == "call" and not inside and frame.f_code in CODES:
            inside.append(frame)
            function = FUNCTIONS[_identity(frame.f_code, frame.f_locals)]
            signature = inspect.signature(function)
            arguments = {name: frame.f_locals[name] for name in signature.parameters}
            calls.setdefault(function, inspect.BoundArguments(signature, arguments))

    sys.setprofile(note)
    try:
        run()
    finally:
        sys.setprofile(None)
    return calls


def _is_number(value):
    return isinstance(value, Real) and not isinstance(value, bool)


def scalar_variants(call):
    """Pairs of a description and the call with that fault, in a number or in the last of a list of them."""
    for name, given in call.arguments.items():
        if _is_number(given) or re.search(
            r"\b(int|float)\b", str(call.signature.parameters[name].annotation)
        ):
            several = isinstance(given, list | tuple) and given and all(map(_is_number, given))
            for value in [*VALUES, *([*given[:-1], value] for value in VALUES if several)]:
                yield f"{name}={value!r:.40}", type(call)(call.signature, {**call.arguments, name: value})
