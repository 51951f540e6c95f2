"""Numbers as much of the world writes them: 0,5 and 1.234,5."""

import re

_WHOLE = r"(?:[0-9]+|[1-9][0-9]{0,2}(?:[. \u00a0\u202f][0-9]{3})+)"
_NUMBER = re.compile(rf"[-+]?{_WHOLE}(?:,[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_PAIR = re.compile(r"[-+]?[0-9.]+,(?:0|[1-9][0-9]*)")
DOTTED_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")


def has_decimal_commas(cells: list[str], *, semicolons: bool, beside: bool = False) -> bool:
    """Whether the commas of a column can mean nothing else.

    "1,234" may be thousands, except `beside` a column with decimal commas. "1,5" may be a vector, except
    between `semicolons`, which spreadsheets write where the comma is the decimal mark.
    """
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    marked = [cell for cell in numbers if "," in cell]
    if 2 * len(numbers) <= len(cells) or not marked:
        return False
    if not beside and all(map(_THOUSANDS.fullmatch, marked)):
        return False
    return semicolons or not all(map(_PAIR.fullmatch, numbers))


def with_point(cell: str) -> str | None:
    """A cell of such a column as Python writes it, or None if it is not such a number."""
    return re.sub(r"[.\s]", "", cell).replace(",", ".") if _NUMBER.fullmatch(cell) else None
