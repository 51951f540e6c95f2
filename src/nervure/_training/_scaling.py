"""Dynamic loss scaling, which keeps float16's gradients between underflow and overflow."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

_CALM_STEPS = 2000  # without an overflow, after which the factor doubles
_LEAST, _MOST = 2.0**-16, 2.0**40


@dataclass
class LossScale:
    factor: float = 2.0**16  # always a power of two, so that scaling rounds nothing
    calm: int = 0

    @property
    def exhausted(self) -> bool:
        """Whether the factor is so small that it cannot be the cause of an overflow."""
        return self.factor < _LEAST

    def unscale(self, parameters: Iterable[Any], everywhere: Callable[[bool], bool]) -> bool:
        """Divide the gradients by the factor, adapt it, and say whether they were finite on every rank."""
        grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
        sums = [grad.mul_(1 / self.factor).sum() for grad in grads]  # all are queued before a GPU is awaited
        if not everywhere(all(math.isfinite(total.item()) for total in sums)):
            self.factor, self.calm = self.factor / 2, 0
            return False
        self.calm += 1
        if self.calm >= _CALM_STEPS:
            self.factor, self.calm = min(2 * self.factor, _MOST), 0
        return True
