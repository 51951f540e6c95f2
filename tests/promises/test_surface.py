import pytest

from tests.promises import surface


def test_no_public_name_signature_or_flag_changes_unnoticed():
    pytest.importorskip("tensorflow")
    old, new = surface.stored(), surface.current()
    assert surface.broken(old, new) == []
    assert old == new, "run python -m tests.promises.surface"


@pytest.mark.parametrize(
    ("new", "breaks"),
    [
        ("a b=1 .c=2 .d=3", False),
        ("a=0 b=1 e=4 .c=2", False),
        ("a b=1", True),
        ("a b=5 .c=2", True),
        ("a e=4 b=1 .c=2", True),
        ("a b=1 .c=2 .d", True),
        ("a .b=1 .c=2", True),
    ],
)
def test_what_counts_as_a_break(new, breaks):
    assert bool(surface.broken({"f": ["a", "b=1", ".c=2"]}, {"f": new.split()})) == breaks
