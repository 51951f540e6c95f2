"""Bad values that a kernel found, which the host learns of without waiting for it.

A device-side assertion would end every later use of the GPU in the process. So the first kernel to meet a bad
value goes on with a harmless one, and leaves a note in pinned memory, which the next op reads.
"""

import atexit
import itertools
import sys
from typing import NamedTuple

import numpy as np
import torch

from nervure.errors import ArgumentError


class Record(NamedTuple):
    claim: torch.Tensor  # on the device: 1 once a program has taken the note
    note: torch.Tensor  # pinned: the message's number or 0, a position, a value and a bound
    values: np.ndarray  # the note's memory


_records: dict[torch.device, Record] = {}
_numbers: dict[str, int] = {}
_fresh = itertools.count(1)


def record_for(device: torch.device) -> Record:
    if device not in _records:
        with torch.inference_mode(False):
            note = torch.zeros(4, dtype=torch.int64, device="cpu", pin_memory=True)
            _records[device] = Record(torch.zeros(1, dtype=torch.int32, device=device), note, note.numpy())
    return _records[device]


def number_of(message: str) -> int:
    """What a kernel notes for a message. Sizes go in its fields `{position}`, `{value}` and `{bound}`."""
    return _numbers.get(message) or _numbers.setdefault(message, next(_fresh))


def poll() -> None:
    """Raise the error that a kernel has noted, if one has."""
    for device, record in tuple(_records.items()):
        if record.values[0]:
            torch.get_device_module(device).synchronize(device)  # the rest of the note may be on its way
            number, position, value, bound = record.values.tolist()
            record.values.fill(0)
            record.claim.zero_()
            message = next(message for message, known in _numbers.items() if known == number)
            raise ArgumentError(
                message.format(position=position, value=value, bound=bound)
                + " A GPU reports this late: discard the results since that call."
            )


def settle() -> None:
    """Wait for the kernels in flight, and raise what they found."""
    for device in tuple(_records):
        torch.get_device_module(device).synchronize(device)
    poll()


@atexit.register
def _report_unread() -> None:
    try:
        poll()
    except ArgumentError as error:
        print(f"nervure: {error}", file=sys.stderr)
