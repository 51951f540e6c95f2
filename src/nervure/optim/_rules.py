"""The optimisers. Each makes one pass over a parameter; `maximize` climbs the gradient instead."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nervure._autograd import Tensor
from nervure.errors import ArgumentError
from nervure.optim._optimizer import Group, Optimizer, State, Update


def _sign(group: Group) -> float:
    return -1.0 if group["maximize"] else 1.0


def _floats(group: Group, *names: str) -> list[float]:
    return [float(group[name]) for name in names]  # an int would compile another kernel


def _count(state: State) -> int:
    step = state["step"] = state.get("step", 0) + 1
    return step


class SGD(Optimizer):
    """Gradient descent with momentum: v = momentum·v + (1 − dampening)·g, then w −= lr·v.

    v starts as the first gradient. With `nesterov`, w −= lr·(g + momentum·v).
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**options, "nesterov": nesterov, "maximize": maximize})

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ArgumentError("SGD: nesterov needs a momentum above 0 and a dampening of 0.")

    def _update(self, weight: Tensor, state: State, group: Group) -> Update:
        decay, lr, momentum, dampening = _floats(group, "weight_decay", "lr", "momentum", "dampening")
        share = 1.0 if state.get("momentum_buffer") is None else 1 - dampening
        velocity = self._slot(state, "momentum_buffer", weight) if momentum else None
        nesterov = int(group["nesterov"])
        return "sgd", (velocity,), (_sign(group), decay, lr, momentum, share, nesterov)


class Adagrad(Optimizer):
    """s += g², then w −= lr·g / (√s + eps), with lr divided by 1 + lr_decay·(steps so far)."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "lr_decay": lr_decay,
            "weight_decay": weight_decay,
            "eps": eps,
            "maximize": maximize,
        }
        super().__init__(params, {**options, "initial_accumulator_value": initial_accumulator_value})

    def _update(self, weight: Tensor, state: State, group: Group) -> Update:
        decay, lr, lr_decay, eps = _floats(group, "weight_decay", "lr", "lr_decay", "eps")
        total = self._slot(state, "sum", weight, group["initial_accumulator_value"])
        lr /= 1 + (_count(state) - 1) * lr_decay
        return "adagrad", (total,), (_sign(group), decay, lr, eps)


class RMSprop(Optimizer):
    """s = alpha·s + (1 − alpha)·g², then w −= lr·g / (√s + eps). `centered` takes the variance for s."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, {**options, "centered": centered, "maximize": maximize})

    def _update(self, weight: Tensor, state: State, group: Group) -> Update:
        square = self._slot(state, "square_avg", weight)
        mean = self._slot(state, "grad_avg", weight) if group["centered"] else None
        velocity = self._slot(state, "momentum_buffer", weight) if group["momentum"] else None
        _count(state)
        options = _floats(group, "weight_decay", "lr", "alpha", "eps", "momentum")
        return "rmsprop", (square, mean, velocity), (_sign(group), *options)


class Adam(Optimizer):
    """w −= lr·m / (√v + eps), where m and v are the unbiased running means of g and g².

    `amsgrad` takes the largest v so far. `weight_decay` adds to the gradient, unless it is decoupled.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(
            params, {**options, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        )

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        betas = group["betas"]
        if np.shape(betas) != (2,) or not all(0 <= beta < 1 for beta in betas):
            raise ArgumentError(f"{self._name}: betas must be two numbers from 0 to below 1, got {betas!r}.")

    def _update(self, weight: Tensor, state: State, group: Group) -> Update:
        decay, lr, eps = _floats(group, "weight_decay", "lr", "eps")
        decay, shrink = (0.0, 1 - lr * decay) if group["decoupled_weight_decay"] else (decay, 1.0)
        beta1, beta2 = map(float, group["betas"])
        mean, square = self._slot(state, "exp_avg", weight), self._slot(state, "exp_avg_sq", weight)
        largest = self._slot(state, "max_exp_avg_sq", weight) if group["amsgrad"] else None
        step = _count(state)
        options = decay, shrink, lr / (1 - beta1**step), beta1, beta2, (1 - beta2**step) ** -0.5, eps
        return "adam", (mean, square, largest), (_sign(group), *options)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weight by 1 − lr·weight_decay and leaves the gradient alone."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True
        )
