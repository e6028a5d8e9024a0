"""Undoing an update that went wrong."""

import copy
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from bridge import Findings, PlaybridgeError
from trainers.learner import Learner

_MOST_IN_A_ROW = 5
_COPY_SHARE = 0.02  # of the time spent learning
_CURE = (
    "Lower the learning rate, set `normalize: true`, or scale down huge rewards and observations. "
    "`playbridge doctor` finds those."
)


class Guard:
    """Keeps a copy of a learner's last finite state, and goes back to it when it has to.

    An on-policy update takes long enough to be copied each time. Small, frequent updates are
    copied every so many, and only their losses and actor are checked in between.
    """

    def __init__(self, learner: Learner, findings: Findings) -> None:
        self._learner, self._findings = learner, findings
        self._behavior = learner.policy.actor.spec.name
        self.rollbacks = 0
        self._actor = list(learner.policy.actor.parameters())
        self._failures = 0
        self._credit = 0.0  # seconds that copying may take
        self._keep()
        # Such as an attention mask of -inf, in a user's network.
        self._constants = {name for name, value in self._state.items() if not _finite([value])}

    def accept(self, metrics: Mapping[str, float], seconds: float) -> bool:
        """Whether the updates that gave `metrics`, in so many seconds, stand."""
        self._credit = min(self._credit, 0.0) + seconds * _COPY_SHARE
        if not (all(map(math.isfinite, metrics.values())) and _finite(self._actor)):
            self._roll_back()
        elif self._credit < 0 or self.verify():
            return True
        if self._failures >= _MOST_IN_A_ROW:
            raise PlaybridgeError(
                f"{self._failures} updates of {self._behavior!r} in a row gave NaN or infinity, "
                f"and were rolled back.\n{_CURE}"
            )
        return False

    def verify(self) -> bool:
        """Checks all of the state. It is kept if it is finite, and otherwise rolled back."""
        began, state = time.perf_counter(), self._learner.state_dict()
        if not _finite(state[name] for name in state.keys() - self._constants):
            self._roll_back()
            return False
        if self._learner.updates != self._updates:
            self._failures = 0
        self._keep()
        self._credit = began - time.perf_counter()
        return True

    def _keep(self) -> None:
        self._updates = self._learner.updates
        self._state = {
            name: value.clone() if isinstance(value, Tensor) else copy.deepcopy(value)
            for name, value in self._learner.state_dict().items()
        }

    def _roll_back(self) -> None:
        self._learner.load_state_dict(self._state)
        self._learner.updates = self._updates
        self._learner.policy.version += 1
        self._failures += 1
        self._credit = 0.0  # so that the next good update is kept, and ends the row
        self.rollbacks += 1
        what = f"An update of {self._behavior!r} gave NaN or infinity, and is rolled back."
        self._findings.warn("rolled-back", what, _CURE)


@torch.no_grad()
def _finite(values: Iterable[Any]) -> bool:
    tensors = (each for each in values if isinstance(each, Tensor) and each.is_floating_point())
    # A sum is the quickest test, but large numbers can overflow it.
    return all(math.isfinite(each.sum()) or bool(each.isfinite().all()) for each in tensors)
