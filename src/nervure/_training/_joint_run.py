"""The training loop on several ranks.

Every decision is taken from numbers that were summed over the ranks, so that all take the same. A step has
three kinds of sums, on a group apart from the model's own collectives, and each runs behind other work: the
counts of samples behind the forward pass, and the figures and the gradients behind the backward pass.
"""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from nervure import _ranks
from nervure._frameworks import owner
from nervure._training import _replica
from nervure._training._batches import counted_target, measure, number, run_batch
from nervure._training._buckets import Buckets
from nervure._training._draws import TwoStreams
from nervure._training._evaluation import joint_means
from nervure._training._history import History
from nervure._training._norms import Bystander, Norms
from nervure._training._progress import Bar
from nervure._training._run import Run
from nervure._training._shares import Share, Shares, is_sharded, own_or_lent
from nervure._training._weighing import divisor


class _Tally(NamedTuple):
    """What a rank brings to a step, or the sum of that over the ranks."""

    ranks: float = 0
    samples: float = 0
    weight: float = 0  # by which the loss is divided
    measured: float = 0  # the samples of ranks with some weight; the others' figures would be NaN


class _Idle(NamedTuple):
    """A step of a rank whose batches have run out before the others'."""

    stand_in: Any  # a batch, if the model holds collectives
    joint: _Tally


class _Signals(NamedTuple):
    late: bool = False
    overdue: bool = False
    interrupted: bool = False


def _nothing_of(output: Any) -> Any:
    """A loss of zero that still leads the backward pass through the model, or None."""
    if isinstance(output, dict | tuple | list):
        parts = map(_nothing_of, output.values() if isinstance(output, dict) else output)
        found = [part for part in parts if part is not None]
        return sum(found[1:], found[0]) if found else None
    return output.sum() * 0 if owner(output) and getattr(output, "requires_grad", False) else None


@dataclass
class JointRun(Run):
    sync_batch_norm: bool = True

    def __post_init__(self) -> None:
        _ranks.init()
        self.draws: TwoStreams = TwoStreams()
        self._norms = Norms(self.engine, joint=self.sync_batch_norm)
        self._wrapped = _replica.is_wrapped(self.engine)
        self._in_parts = bool(_replica.sharded_names(self.engine.model))
        self._trained: list[int] = []
        self._buckets: Buckets | None = None
        self._signals, self._pressed = _Signals(), False

    def start(self, path: Any, progress: bool) -> History:
        model = self.engine.model
        tensors = {**dict(model.named_parameters()), **_replica.shared_buffers(model)}
        held = set(map(id, tensors.values()))
        tensors |= {f"optimised tensor {i}": p for i, p in enumerate(self.parameters()) if id(p) not in held}
        tensors = {name: tensor for name, tensor in tensors.items() if not is_sharded(tensor)}
        _replica.check_alike(tensors)
        _replica.check_own_gpus(self.engine)
        _replica.copy_from_first(tensors.values())
        lengths = _ranks.all_gather(self.length)
        self.length = None if None in lengths else max(lengths)
        self._group = _ranks.side_group()
        with self.draws.agreed(), self._catching_interrupts():
            self._training, self._validation = (
                Shares(name, batches, self.draws, sharded=self._wrapped)
                for name, batches in (("batches", self.batches), ("validation batches", self.validation))
            )
            return super().start(path, progress and _ranks.rank() == 0)

    @property
    def ranks(self) -> int:
        return _ranks.world_size()

    @property
    def sharded(self) -> bool:
        return self._in_parts or self._training.sharded

    @contextmanager
    def _catching_interrupts(self) -> Iterator[None]:
        """Ctrl-C finds each rank at another place, so they agree on a last step. A second stops at once."""
        if (
            threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            yield
            return

        def pressed(*_: Any) -> None:
            self._pressed = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, pressed)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._pressed:
            raise KeyboardInterrupt

    def _sum(self, *numbers: float) -> Callable[[], list[float]]:
        wait = _ranks.start_all_reduce(np.array(numbers, float), group=self._group)
        return lambda: wait().tolist()

    def _agree(self, *numbers: float) -> Callable[[], list[float]]:
        """Start a sum of `numbers`, with which the ranks also learn of each other's signals."""
        wait = self._sum(super()._late(), super()._overdue(), self._pressed, *numbers)

        def finish() -> list[float]:
            totals = wait()
            self._signals = _Signals(*map(bool, totals[:3]))
            return totals[3:]

        return finish

    def _late(self) -> bool:
        return self._signals.late

    def _overdue(self) -> bool:
        return self._signals.overdue

    def _anyone(self, wish: bool) -> bool:
        return bool(self._agree(wish)()[0])

    def _spent(self) -> str | None:
        return "interrupt" if self._signals.interrupted else super()._spent()

    def _wind_up(self, bar: Bar) -> None:
        if self._signals.interrupted:
            raise KeyboardInterrupt
        super()._wind_up(bar)

    def remaining(self) -> Iterator[Share | _Idle]:
        # A batch norm that sees only this rank's samples needs two.
        return self._to_the_last(self._training.cut(self.position, 2 if self._norms.some_local else 1))

    def _to_the_last(self, shares: Iterator[Share]) -> Iterator[Share | _Idle]:
        """This rank's shares, and then idle steps for as long as another rank has any."""
        stand_in = None
        if self._training.sharded and (self._norms.layers or self._in_parts):
            first = list(islice(shares, 1))
            stand_in, shares = own_or_lent([share.batch for share in first]), chain(first, shares)
        yield from shares
        while (joint := _Tally(*self._sum(*_Tally())())).ranks:
            if not self._training.sharded:
                raise self._training.unlike()
            yield _Idle(stand_in, joint)

    def _step(self, share: Share | _Idle, bar: Bar) -> bool:
        self.optimizer.zero_grad()
        with self.engine.model.no_sync() if self._wrapped else nullcontext():
            found = self._stand_by(share) if isinstance(share, _Idle) else self._contribute(share)
        if found is None:
            return False
        figures, count = found
        if not math.isfinite(figures["loss"]):
            error = self._diverged(f"the loss is {figures['loss']}", self.history.steps + 1)
            error.add_note("A loss of your own is also NaN if it ignores all of one rank's labels.")
            raise error
        self._update(figures, count, bar)
        return True

    def _contribute(self, share: Share) -> tuple[dict[str, float], int] | None:
        """Find the gradients of the joined batch, and give its figures and its count of samples."""

        def weigh(target: Any, count: int) -> tuple[_Tally, Callable[[], list[float]]]:
            weight = divisor(self.loss, target, count)
            own = _Tally(1, count, weight, count if weight else 0)
            return own, self._sum(*own)

        early = counted_target(share.batch)
        weighed = early and weigh(*early)
        with self._norms.summing(None if share.whole else _ranks.all_reduce):
            try:
                output, target, count = run_batch(self.engine, share.batch)
            except Exception as error:
                if not (share.whole or self._training.sharded):
                    error.add_note("fit cut this batch among the ranks. Give it a mask to keep it whole.")
                raise
            own, wait = weighed or weigh(target, count)
            joint = _Tally(*wait())
            if joint.ranks < self.ranks and not self._training.sharded:
                raise self._training.unlike()
            if not joint.weight:
                return None
            sums = [0.0] * (1 + len(self.metrics))
            if own.weight:
                loss = self.loss(output, target)
                value = number("loss", loss)
                self._check_gradient(loss)
                with self.engine.no_grad():
                    metrics = measure(self.metrics, output, target).values()
                part = own.weight / joint.weight
                sums = [value * part, *(metric * own.measured / joint.measured for metric in metrics)]
                # The weight goes on before the backward pass, whose collectives mix the ranks' gradients.
                loss = loss * (part * (1 if self.scale is None else self.scale.factor))
            else:
                loss = _nothing_of(output)
            del output
            return self._backward(loss, sums), int(joint.samples) // (self.ranks if share.whole else 1)

    def _stand_by(self, idle: _Idle) -> tuple[dict[str, float], int] | None:
        bystander, loss = Bystander(), None
        with self._norms.summing(bystander):
            if idle.stand_in is not None:
                before = self.draws.state()  # a resumed run may have another stand-in
                loss = _nothing_of(self.engine.forward(idle.stand_in[0]))
                self.draws.restore(before)
            if not idle.joint.weight:
                return None
            bystander.backwards = True
            return self._backward(loss, [0.0] * (1 + len(self.metrics))), int(idle.joint.samples)

    def _backward(self, loss: Any, sums: list[float]) -> dict[str, float]:
        # A callback may have frozen a layer, or added a group to the optimiser.
        trained = [p for p in self.parameters() if p.requires_grad and not is_sharded(p)]
        if self._buckets is None or self._trained != list(map(id, trained)):
            self._buckets, self._trained = Buckets(self.engine, trained, self._group), list(map(id, trained))
        wait = self._agree(*sums)
        self._buckets.backward(loss)
        return dict(zip(("loss", *self.metrics), wait(), strict=True))

    def _everywhere(self, finite: bool) -> bool:
        """Only the gradients of sharded parameters can differ between the ranks."""
        return not self._sum(not finite)()[0] if self._in_parts else finite

    def _clip(self, parameters: list[Any], limit: float) -> None:
        if self._in_parts:
            _replica.clip(self.engine, parameters, limit)
        else:
            super()._clip(parameters, limit)

    def _record(self, bar: Bar) -> None:
        # Running statistics drift apart wherever a batch norm has seen one rank's samples alone.
        _replica.copy_from_first(_replica.shared_buffers(self.engine.model).values())
        super()._record(bar)
        self.draws.use(own=False)

    def _validated(self) -> dict[str, float]:
        return joint_means(self.engine, self._validation, {"loss": self.loss, **self.metrics})
