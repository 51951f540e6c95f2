import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure.data import DataLoader
from nervure.errors import ArgumentError, DTypeError


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("nervure-loader")]


@given(st.integers(0, 20), st.integers(1, 25), st.booleans(), st.integers(0, 3), st.booleans())
def test_batches_match_torch(count, size, drop_last, prefetch, itemwise):
    x, y = np.arange(count * 2.0).reshape(count, 2), np.arange(count)
    items = list(zip(x, y, strict=True))
    loader = DataLoader(items if itemwise else (x, y), size, drop_last=drop_last, prefetch=prefetch)
    oracle = torch.utils.data.DataLoader(items, size, drop_last=drop_last)
    assert [[a.tolist() for a in batch] for batch in loader] == [
        [a.tolist() for a in batch] for batch in oracle
    ]
    assert len(loader) == len(oracle)


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    def epochs(dataset, **options):
        loader = DataLoader(dataset, 7, shuffle=True, **options)
        return [np.concatenate(list(loader)).tolist() for _ in range(2)]

    first, second = expected = epochs(np.arange(50), seed=1)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(50))
    assert epochs(range(50), seed=1, prefetch=5) == expected != epochs(np.arange(50), seed=2)


def test_a_random_transform_does_not_depend_on_prefetching():
    def run(prefetch):
        nv.manual_seed(0)
        noise = lambda *_: nv.nn.init.normal_(nv.tensor([0.0])).item()  # noqa: E731
        return [
            (batch, noise()) for batch in DataLoader(range(30), 2, True, prefetch=prefetch, transform=noise)
        ]

    assert run(0) == run(4)


@pytest.mark.parametrize("tensor", [nv.tensor, torch.tensor])
def test_tensors_keep_their_framework_and_items_their_nesting(tensor):
    x = tensor(np.arange(6.0).reshape(3, 2))
    whole = next(iter(DataLoader(x, 2)))
    nested = next(iter(DataLoader([{"x": row, "more": (1, "a")} for row in x], 2)))
    assert type(whole) is type(nested["x"]) is type(x)
    assert whole.tolist() == nested["x"].tolist() == [[0, 1], [2, 3]]
    assert (nested["more"][0].tolist(), nested["more"][1]) == ([1, 1], ["a", "a"])


def test_an_error_reaches_the_caller_in_its_turn():
    class Broken:
        def __len__(self):
            return 9

        def __getitem__(self, index):
            return 6 // (2 - index)

    batches = iter(DataLoader(Broken()))
    assert [next(batches).item(), next(batches).item()] == [3, 6]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert not workers()


def test_the_thread_ends_with_an_abandoned_epoch():
    for _ in DataLoader(range(100)):
        assert workers()
        break
    assert not workers()


@pytest.mark.parametrize(
    ("dataset", "options", "error", "match"),
    [
        ((np.ones(3), np.ones(4)), {}, ArgumentError, r"\(3,\), \(4,\)"),
        ((np.ones(3), [1, 2, 3]), {}, DTypeError, "ndarray, list"),
        (iter([1]), {}, DTypeError, "len"),
        ([1], {"batch_size": 0}, ArgumentError, "batch_size"),
        ([1], {"seed": -1}, ArgumentError, "seed"),
        ([np.ones(1), np.ones(2)], {"batch_size": 2}, ArgumentError, "collate_fn"),
    ],
)
def test_bad_arguments(dataset, options, error, match):
    with pytest.raises(error, match=match):
        list(DataLoader(dataset, **options))
