"""Learning-rate schedules, as in `torch.optim.lr_scheduler`. Call `step()` after the optimiser's.

Step, multi-step, exponential, linear and cosine schedules scale the rate in force, so they can be chained.
To continue a schedule, load its `state_dict()` and the optimiser's.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nervure.errors import ArgumentError, DTypeError
from nervure.optim._optimizer import Optimizer

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "StepLR",
]


class _Schedule:
    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise DTypeError(
                f"{type(self).__name__}: optimizer must be one of nervure.optim, "
                f"got {type(optimizer).__name__} from {type(optimizer).__module__}. "
                "For PyTorch's, use torch.optim.lr_scheduler."
            )
        self.optimizer = optimizer

    def _require(self, holds: bool, rule: str, value: Any) -> None:
        if not holds:
            raise ArgumentError(f"{type(self).__name__}: {rule}, got {value!r}.")

    def _per_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(
            len(values) == count, f"{name} needs one value, or one for each of {count} groups", value
        )
        return values

    def get_last_lr(self) -> list[float]:
        """The rate of each parameter group."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """The settings and the position, without the optimiser."""
        return {name: value for name, value in vars(self).items() if name not in self._unsaved}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict()`. The rates in force are part of the optimiser's state."""
        names = self.state_dict().keys()
        if missing := names - state_dict.keys():
            raise ArgumentError(
                f"{type(self).__name__}: the state has no {min(missing)!r}, so it is another's."
            )
        vars(self).update({name: state_dict[name] for name in names})


class LRScheduler(_Schedule):
    """The base of schedules that count steps. A subclass defines `get_lr`, which reads `last_epoch`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        super().__init__(optimizer)
        started = all("initial_lr" in group for group in optimizer.param_groups)
        self._require(last_epoch == -1 or started, "last_epoch must be -1 on a fresh optimiser", last_epoch)
        self.base_lrs: list[Any] = [
            group.setdefault("initial_lr", group["lr"]) for group in optimizer.param_groups
        ]
        self.last_epoch = last_epoch
        self.step()

    def get_lr(self) -> list[float]:
        """The rate that each group should have at step `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_lr method.")

    def step(self) -> None:
        """Move on by one and set the rates."""
        self.last_epoch += 1
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=False):
            group["lr"] = rate

    def _scaled(self, factor: float) -> list[float]:
        return [rate * factor for rate in self.get_last_lr()]


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size >= 1, "step_size must be 1 or more", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the steps in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(map(int, milestones)), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma ** self.milestones.get(self.last_epoch, 0))


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma if self.last_epoch else 1)


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, "start_factor must be above 0 and at most 1", start_factor)
        self._require(0 <= end_factor <= 1, "end_factor must be from 0 to 1", end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * step / self.total_iters

    def get_lr(self) -> list[float]:
        step = self.last_epoch
        if step == 0:
            return self._scaled(self.start_factor)
        return self._scaled(self._factor(step) / self._factor(step - 1) if step <= self.total_iters else 1)


class CosineAnnealingLR(LRScheduler):
    """Takes the rate down to `eta_min` along half a cosine of `T_max` steps, and then up again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self._require(T_max >= 1, "T_max must be 1 or more", T_max)
        self.T_max, self.eta_min = T_max, eta_min
        self._first = last_epoch + 1
        super().__init__(optimizer, last_epoch)

    def _height(self, step: int) -> float:
        return (1 + math.cos(math.pi * step / self.T_max)) / 2

    def get_lr(self) -> list[float]:
        step, floor = self.last_epoch, self.eta_min
        if step == 0:
            return self.get_last_lr()
        if step == self._first or (step - 1) % (2 * self.T_max) == self.T_max:  # no height to scale from
            return [floor + (base - floor) * self._height(step) for base in self.base_lrs]
        return [
            floor + (rate - floor) * self._height(step) / self._height(step - 1)
            for rate in self.get_last_lr()
        ]


class LambdaLR(LRScheduler):
    """Sets the rate to the first one times `lr_lambda(step)`. The function is not part of the state."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        _Schedule.__init__(self, optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * f(self.last_epoch) for base, f in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class OneCycleLR(LRScheduler):
    """Takes the rate from max_lr / div_factor up to `max_lr`, then down to its start / final_div_factor.

    Step it after every batch. Give `total_steps`, or `epochs` and `steps_per_epoch`. With `cycle_momentum`,
    the momentum (Adam's first beta) falls while the rate rises.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        _Schedule.__init__(self, optimizer)
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(total >= 1, "total_steps, or epochs times steps_per_epoch, must be 1 or more", total)
        self._require(0 <= pct_start <= 1, "pct_start must be from 0 to 1", pct_start)
        self._require(
            anneal_strategy in ("cos", "linear"), "anneal_strategy must be 'cos' or 'linear'", anneal_strategy
        )
        self._require(
            not cycle_momentum or bool({"momentum", "betas"} & optimizer.defaults.keys()),
            "cycle_momentum must be False for an optimiser without momentum",
            cycle_momentum,
        )
        self.total_steps, self.anneal_strategy, self.cycle_momentum = total, anneal_strategy, cycle_momentum
        peak = pct_start * total - 1
        self.turns = [0, peak, *([2 * peak] if three_phase else []), total - 1]
        settings = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        columns = {name: self._per_group(name, value) for name, value in settings.items()}
        for number, group in enumerate(optimizer.param_groups if last_epoch == -1 else []):
            group.update({name: column[number] for name, column in columns.items()})
            group["initial_lr"] = group["max_lr"] / div_factor
            group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def _value(self, first: float, peak: float, last: float) -> float:
        levels = [first, peak, last] if len(self.turns) == 3 else [first, peak, first, last]
        phase = sum(self.last_epoch > turn for turn in self.turns[1:-1])
        start, stop = self.turns[phase : phase + 2]
        done = (self.last_epoch - start) / (stop - start) if stop != start else 1
        if self.anneal_strategy == "cos":
            done = (1 - math.cos(math.pi * done)) / 2
        return levels[phase] + (levels[phase + 1] - levels[phase]) * done

    def get_lr(self) -> list[float]:
        return [self._value(g["initial_lr"], g["max_lr"], g["min_lr"]) for g in self.optimizer.param_groups]

    def step(self) -> None:
        if self.last_epoch >= self.total_steps:
            raise ArgumentError(f"OneCycleLR: all {self.total_steps} steps are used. Raise total_steps.")
        super().step()
        for group in self.optimizer.param_groups if self.cycle_momentum else []:
            momentum = self._value(group["max_momentum"], group["base_momentum"], group["max_momentum"])
            group.update(
                {"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum}
            )


class ReduceLROnPlateau(_Schedule):
    """Multiplies the rate by `factor` once the figure given to `step` stalls for over `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer)
        self._require(mode in ("min", "max"), "mode must be 'min' or 'max'", mode)
        self._require(
            threshold_mode in ("rel", "abs"), "threshold_mode must be 'rel' or 'abs'", threshold_mode
        )
        self._require(0 <= factor < 1, "factor must be from 0 to below 1", factor)
        self.mode, self.factor, self.patience, self.cooldown, self.eps = mode, factor, patience, cooldown, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def step(self, metrics: Any) -> None:
        """Take the latest value of the figure, and lower the rates if it has stalled."""
        value, sign = float(metrics), -1 if self.mode == "min" else 1
        margin = sign * self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if sign * value > sign * bar:
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for group, floor in zip(self.optimizer.param_groups, self.min_lrs, strict=False):
                if group["lr"] - (rate := max(group["lr"] * self.factor, floor)) > self.eps:
                    group["lr"] = rate
