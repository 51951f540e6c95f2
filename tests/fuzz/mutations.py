"""Changes that keep most of a file's structure, so that a parser gets far before it meets them."""

import re

_EDGES = [0, 1, 2, 3, 255, 2**16, 2**20, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1, 2**63, 2**64 - 1]
_TOKEN = re.compile(rb'"[^"\n]*"|\[[^][]*\]|\{[^{}]*\}|[-+.\w]+')
_WORDS = [
    *(str(number).encode() for number in [*_EDGES, -1, -(2**63) - 1, 10**30]),
    *b'null true 1.5 1e999 NaN 007 -0 1,5 [] [0] [[1]] {} "" "x" "\\ud800" " # % , ; | =1'.split(),
    *(text.encode() for text in ["", " ", "\t", "\n", "\r", "\f", "\x1c", "\x85", "\xa0", "é", "²", "٣"]),
]


def mutated(data, rng):
    """`data` with one change, drawn from the `random.Random`."""
    at = rng.randrange(len(data) + 1)
    stop, tokens = at, list(_TOKEN.finditer(data))
    match rng.choice(["token"] * 3 * bool(tokens) + ["number", "number", "byte", "cut", "copy"]):
        case "token":
            at, stop = rng.choice(tokens).span()
            new = rng.choice(_WORDS) if rng.random() < 0.7 else rng.choice(tokens)[0]
        case "number":  # a count or an offset starts where the zeros of the one before it end
            size = rng.choice([4, 8])
            if (start := re.compile(rb"(?<=\0)[^\0]").search(data, at)) and rng.random() < 0.7:
                at = start.start()
            stop = at + size
            new = (rng.choice(_EDGES) % 256**size).to_bytes(size, rng.choice(["little", "little", "big"]))
        case "byte":
            stop, new = at + 1, rng.randbytes(1)
        case "cut":
            stop, new = at + rng.choice([1, 8, 64, len(data)]), b""
        case "copy":
            new = data[rng.randrange(len(data) + 1) :][: rng.choice([1, 8, 64])]
    return data[:at] + new + data[stop:]
