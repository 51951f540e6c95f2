"""Run training steps on request. It answers with the programs' names, and then with a line for each request.

usage: steps.py FOLDER LABEL

A request is a JSON list of a name and a number of seconds, and its answer the times of the steps that fit.
The first for a name stores the outputs and gradients in FOLDER/LABEL.npz. Whoever is asked first saves the
checkpoint in FOLDER, and the other loads it.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch


def train(model: torch.nn.Module, step: Callable[[], Any]) -> tuple[torch.Tensor, ...]:
    model.zero_grad()
    outputs = step()
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    sum((x.flatten() * torch.cos(torch.arange(x.numel()))).sum() for x in outputs).backward()
    return outputs


def main(folder: str, label: str) -> None:
    answer, sys.stdout = partial(print, file=sys.stdout, flush=True), sys.stderr  # the packages print
    from models import PROGRAMS

    @lru_cache(maxsize=1)
    def prepared(name: str) -> Callable[[], Any]:
        torch.manual_seed(0)
        (model, step), checkpoint = PROGRAMS[name](), Path(folder) / f"{name}.pt"
        if not checkpoint.exists():
            torch.save(model.state_dict(), checkpoint)
        model.load_state_dict(torch.load(checkpoint))
        arrays = {f"output {i}": x.detach() for i, x in enumerate(train(model, step))}
        arrays["gradients"] = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
        np.savez(Path(folder) / label, **arrays)
        return partial(train, model, step)

    answer(json.dumps(list(PROGRAMS)))
    for name, seconds in map(json.loads, sys.stdin):
        run, marks = prepared(name), [time.perf_counter()]
        while marks[-1] - marks[0] < seconds:
            run()
            marks.append(time.perf_counter())
        answer(json.dumps(np.diff(marks).tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
