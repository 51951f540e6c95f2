import gzip
import os
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure.io import read_images
from tests.io.images import idx, records, write_idx_set
from tests.io.reading import write

GREY = np.random.default_rng(0).integers(256, size=(6, 5, 4), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)
LABELS = np.array([3, 0, 9, 1, 1, 7], np.uint8)
FINE = np.array([99, 0, 31, 5, 5, 64], np.uint8)
NAMES = [f"class {number}" for number in range(100)]
IMAGE_FILE, LABEL_FILE = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def refusal(path, *split, **options):
    with pytest.raises(nv.errors.FileError) as caught:
        read_images(path, *split, **options)
    assert str(caught.value).isprintable()
    return str(caught.value)


def check(found, images, labels):
    np.testing.assert_array_equal(found.images, images, strict=True)
    np.testing.assert_array_equal(found.labels, labels.astype(np.int64), strict=True)
    assert found.images.flags.writeable


@pytest.mark.parametrize(
    "name",
    [
        "train-{}-idx{}-ubyte",
        "train-{}-idx{}-ubyte.gz",
        "Train-{}.IDX{}-ubyte",
        "MNIST/raw/emnist-digits-train-{}-idx{}-ubyte",
        "train_{}.idx",
    ],
)
def test_idx_under_its_usual_names(tmp_path, name):
    pack = gzip.compress if name.endswith(".gz") else bytes
    file = write(tmp_path, name.format("images", 3), pack(idx(GREY)))
    write(tmp_path, name.format("labels", 1), pack(idx(LABELS)))
    for path in (tmp_path, file):
        check(read_images(path), GREY[:, None], LABELS)
    assert read_images(tmp_path).class_names == list("0123456789")


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "f4", "f8"])
def test_idx_is_big_endian(tmp_path, dtype):
    values = (GREY // 2).astype(dtype) - 60
    write_idx_set(tmp_path, "t10k", values, LABELS.astype("i4"))
    check(read_images(tmp_path, "test"), values[:, None], LABELS)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_idx_channels_come_first_or_last(tmp_path, axes):
    found = read_images(write(tmp_path, "photos", idx(COLOUR.transpose(axes))))
    assert np.array_equal(found.images, COLOUR)
    assert found[1:] == (None, [])


def test_a_packed_file_beside_its_unpacked_copy(tmp_path):
    write_idx_set(tmp_path, "train", GREY, LABELS)
    write(tmp_path, f"{IMAGE_FILE}.gz", gzip.compress(idx(GREY)))
    check(read_images(tmp_path), GREY[:, None], LABELS)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (IMAGE_FILE, b"", "is empty"),
        (IMAGE_FILE, idx(GREY)[:9], "truncated inside its header"),
        (IMAGE_FILE, idx(GREY)[:-1], "takes 120 bytes, but it holds 119"),
        (IMAGE_FILE, idx(GREY) + b"\0", "longer than its header says"),
        (IMAGE_FILE, b"\0\0\x08\x03" + b"\xff" * 12 + b"abc", "but it holds 3"),
        (IMAGE_FILE, b"\0\0\x08\x03" + struct.pack(">3I", 2**32 - 1, 0, 9), "holds no values"),
        (IMAGE_FILE, b"<!DOCTYPE html>", "is not an IDX file"),
        (IMAGE_FILE, gzip.compress(idx(GREY), mtime=0), "must end with .gz"),
        (IMAGE_FILE, idx(LABELS), "holds labels"),
        (IMAGE_FILE, idx(np.where(GREY[2, 0, 0] == GREY, np.nan, 1.0)), "holds NaN"),
        (LABEL_FILE, idx(GREY), "not integer labels"),
        (LABEL_FILE, idx(LABELS[:5]), "has 5 labels, but"),
        (LABEL_FILE, idx(np.array([3, 0, 200, 1, 1, 7], "u1")), "image 2 is 200, outside 0 to 9"),
        (LABEL_FILE, idx(np.array([3, -1, 9, 1, 1, 7], "i1")), "image 1 is -1"),
        (LABEL_FILE, idx(np.array([3, 2**31 - 1, 9, 1, 1, 7], "i4")), "image 1 is 2147483647"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_idx(tmp_path, name, content, cause):
    write_idx_set(tmp_path, "train", GREY, LABELS)
    write(tmp_path, name, content)
    message = refusal(tmp_path)
    assert name in message
    assert cause in message


def test_a_cut_gzip_stream(tmp_path):
    assert "ended before" in refusal(write(tmp_path, f"{IMAGE_FILE}.gz", gzip.compress(idx(GREY))[:-20]))


def test_idx_labels_above_nine(tmp_path):
    images, labels = np.zeros((260, 2, 2), "u1"), np.arange(260, dtype="i2")
    write_idx_set(tmp_path, "train", images, labels % 26 + 1)
    assert len(read_images(tmp_path).class_names) == 27
    assert "is 20, outside 0 to 19" in refusal(tmp_path, num_classes=20)
    write_idx_set(tmp_path, "train", images, np.where(labels == 77, 10, labels % 10))
    assert "image 77 is 10" in refusal(tmp_path)
    assert read_images(tmp_path, num_classes=11).labels[77] == 10


def test_cifar10_batches_are_joined_in_order(tmp_path):
    for number, rows in enumerate(np.array_split(np.arange(6), 5), 1):
        write(tmp_path, f"cifar-10-batches-bin/data_batch_{number}.bin", records(COLOUR[rows], LABELS[rows]))
    write(tmp_path, "cifar-10-batches-bin/batches.meta.txt", "\r\n".join(NAMES[:10]) + "\r\n\r\n")
    check(read_images(tmp_path), COLOUR, LABELS)
    assert read_images(tmp_path).class_names == NAMES[:10]
    assert "has no test images" in refusal(tmp_path, "test")
    (tmp_path / "cifar-10-batches-bin/data_batch_3.bin").unlink()
    with pytest.warns(UserWarning, match="without data_batch_3"):
        assert len(read_images(tmp_path).images) == 5


def test_cifar100_has_two_labels(tmp_path):
    write(tmp_path, "train.bin", records(COLOUR, LABELS, FINE))
    write(tmp_path, "coarse_label_names.txt", "\n".join(NAMES[:20]))
    check(read_images(tmp_path), COLOUR, FINE)
    coarse = read_images(tmp_path, label="coarse")
    check(coarse, COLOUR, LABELS)
    assert coarse.class_names == NAMES[:20]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("text", [str, str.encode])
def test_cifar_pickles(tmp_path, protocol, text):
    batch = {"data": COLOUR.reshape(6, -1), "fine_labels": FINE.tolist(), "coarse_labels": LABELS}
    write(tmp_path, "test", pickle.dumps({text(key): value for key, value in batch.items()}, protocol))
    write(tmp_path, "meta", pickle.dumps({text("fine_label_names"): [*map(text, NAMES)]}, protocol))
    check(read_images(tmp_path, "test"), COLOUR, FINE)
    assert read_images(tmp_path, "test").class_names == NAMES


def test_a_pickle_as_python_2_wrote_it(tmp_path):
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    pixels = b"T" + struct.pack("<I", 3072) + COLOUR[0].tobytes()
    array = empty + b"(K\x01K\x01M\x00\x0c\x86" + dtype + b"\x89" + pixels + b"tb"
    content = b"\x80\x02}(U\x04data" + array + b"U\x06labels]K\x03au."
    check(read_images(write(tmp_path, "test_batch", content)), COLOUR[:1], LABELS[:1])


def test_a_pickle_runs_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert "mkdir" in refusal(write(tmp_path, "test_batch", pickle.dumps({"data": MakesAFolder()})))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("test_batch.bin", b"", "is empty"),
        ("test_batch.bin", records(COLOUR, LABELS)[:-5], "is truncated"),
        ("test_batch.bin", records(COLOUR, LABELS, FINE), "length of a CIFAR-100"),
        ("train.bin", records(COLOUR, LABELS), "length of a CIFAR-10 "),
        ("test_batch.bin", records(COLOUR, FINE), "image 0 is 99, outside 0 to 9"),
        ("train.bin", records(COLOUR, FINE, LABELS), "image 0 is 99, outside 0 to 19"),
        ("test_batch", pickle.dumps({"data": COLOUR, "labels": [1, 2]}), "has 6 images, but labels"),
        ("test_batch", pickle.dumps({"data": GREY}), "data must be uint8 (N, 3072)"),
        ("test_batch", pickle.dumps({"data": COLOUR})[:5000], "not a whole CIFAR pickle"),
        ("test_batch", pickle.dumps([1]), "not a whole CIFAR pickle"),
        ("cifar.tar", b"cifar/" + bytes(600), "unpacked first"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_cifar(tmp_path, name, content, cause):
    assert cause in refusal(write(tmp_path, name, content))


def test_folders_that_are_not_one_data_set(tmp_path):
    assert "no such file" in refusal(tmp_path / "absent")
    assert "found nothing" in refusal(tmp_path)
    write_idx_set(tmp_path, "train", GREY, LABELS)
    write(tmp_path, "train.bin", records(COLOUR, LABELS, FINE))
    assert "holds both" in refusal(tmp_path)


@pytest.mark.parametrize(
    "options", [{"split": "val"}, {"label": "fine"}, {"num_classes": 0}, {"split": "test"}]
)
def test_options_that_do_not_apply(tmp_path, options):
    with pytest.raises(nv.errors.ArgumentError, match=next(iter(options))):
        read_images(write(tmp_path, IMAGE_FILE, idx(GREY)), **options)


def test_a_missing_folder_is_called_missing(tmp_path):
    with pytest.raises(nv.errors.FileError, match="mnist: no such file or folder"):
        read_images(tmp_path / "mnist", "test")


@pytest.mark.filterwarnings("ignore:invalid escape")
@given(st.booleans(), st.integers(0, 150), st.binary(min_size=1, max_size=4))
def test_any_damage_is_read_or_refused(tmp_path, pickled, at, noise):
    content = pickle.dumps({"labels": [1], "data": COLOUR[:1]}, 2) if pickled else idx(GREY)
    file = write(
        tmp_path, "test_batch" if pickled else IMAGE_FILE, content[:at] + noise + content[at + len(noise) :]
    )
    try:
        images = read_images(file).images
    except nv.errors.FileError:
        return
    assert images.nbytes == (3072 if pickled else GREY.nbytes)


def test_published_images(shared):
    images, labels, _ = read_images(shared / "data/images/mnist", "test")
    assert (images.shape, labels[:5].tolist()) == ((10000, 1, 28, 28), [7, 2, 1, 0, 4])
    for name, count, classes, first in (("cifar10", 2500, 10, "airplane"), ("cifar100", 1500, 100, "apple")):
        images, labels, names = read_images(shared / f"data/images/{name}_repacked")
        assert (images.shape, names[0]) == ((count, 3, 32, 32), first)
        assert np.bincount(labels).tolist() == [count // classes] * classes
