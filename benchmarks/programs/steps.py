"""Run a training step of each program, and store its outputs, gradients and time in FOLDER/LABEL.

usage: steps.py FOLDER LABEL SECONDS [SUBSTRING]

The first run in a folder saves each model's checkpoint there, and later ones load it.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from models import PROGRAMS


def train(model: torch.nn.Module, step: Callable[[], Any]) -> tuple[torch.Tensor, ...]:
    model.zero_grad()
    outputs = step()
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    sum((x.flatten() * torch.cos(torch.arange(x.numel()))).sum() for x in outputs).backward()
    return outputs


def main(folder: str, label: str, seconds: str, chosen: str = "") -> None:
    (Path(folder) / label).mkdir(exist_ok=True)
    for name in (name for name in PROGRAMS if chosen in name):
        torch.manual_seed(0)
        (model, step), checkpoint = PROGRAMS[name](), Path(folder) / f"{name}.pt"
        if not checkpoint.exists():
            torch.save(model.state_dict(), checkpoint)
        model.load_state_dict(torch.load(checkpoint))
        arrays = {f"output {i}": x.detach() for i, x in enumerate(train(model, step))}
        arrays["gradients"] = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
        times, end = [], time.perf_counter() + float(seconds)
        while len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            train(model, step)
            times.append(time.perf_counter() - start)
        np.savez(Path(folder) / label / name, seconds=statistics.median(times), **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
