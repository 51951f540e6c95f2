import numpy as np
import pytest

from examples import decode_speech, digit_strips


def emissions(path, **changes):
    vocab = list("_|HIYO")
    best = [vocab.index(letter) for letter in "_HH_I|_YOO__"]
    log_probs = np.log(np.where(np.eye(6, dtype=bool)[best], 0.95, 0.01))[None]
    arrays = {"log_probs": log_probs, "input_lengths": [12], "vocab": vocab, "blank": 0, **changes}
    np.savez(path / "x.npz", **{name: array for name, array in arrays.items() if array is not None})
    return str(path / "x.npz")


def test_speech_is_decoded_and_its_words_timed(tmp_path, capsys):
    decode_speech.main([emissions(tmp_path), "--frame-seconds", "0.1"])
    heading, *words = capsys.readouterr().out.splitlines()
    assert heading.startswith("0: HI YO  (log-probability -0.")
    assert [" ".join(line.split()) for line in words] == ["0.10 to 0.50 s 95% HI", "0.70 to 1.00 s 95% YO"]


def test_a_transcript_that_is_too_long_is_reported(tmp_path, capsys):
    decode_speech.main([emissions(tmp_path, targets=[[2] * 7], target_lengths=[7])])
    assert "does not fit" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vocab": None}, "it has no vocab"),
        ({"targets": [[2]]}, "it has no target_lengths"),
        ({"vocab": ["a", "b"]}, "must be (N, T, 2), got (1, 12, 6)"),
        ({"input_lengths": [13]}, "input_lengths is 13 for sample 0"),
    ],
)
def test_a_bad_file_of_emissions_is_named(tmp_path, capsys, changes, message):
    with pytest.raises(SystemExit, match="1"):
        decode_speech.main([emissions(tmp_path, **changes)])
    error = capsys.readouterr().err
    assert "x.npz: " in error
    assert message in error


def test_recorded_speech(shared, capsys):
    decode_speech.main([str(shared / "data/speech/emissions.npz")])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("0: PRINTING IN THE ONLY SENSE")
    with np.load(shared / "data/speech/emissions.npz") as data:
        assert [line.split()[-1] for line in lines if line[0] == " "] == " ".join(data["transcripts"]).split()


@pytest.mark.parametrize(
    ("a", "b", "distance"),
    [("", "12", 2), ("12", "", 2), ("123", "123", 0), ("1234", "2345", 2), ("121", "131", 1)],
)
def test_edit_distance(a, b, distance):
    assert digit_strips.edit_distance(a, b) == distance


def character_errors(capsys, *arguments):
    digit_strips.main(list(arguments))
    return float(capsys.readouterr().out.split()[-1].rstrip("%"))


def test_an_untrained_reader_gets_most_digits_wrong(capsys):
    assert character_errors(capsys, "--steps", "2") > 80


@pytest.mark.slow
def test_a_trained_reader_makes_under_five_percent_of_errors(capsys):
    assert character_errors(capsys) < 5
