"""A user's `NAME(steps, spec) -> Actions`, held to answers that the game can take."""

import logging
from typing import Any

import numpy as np

from bridge.errors import PolicyError
from bridge.findings import Findings
from bridge.specs import BehaviorSpec, branch_slices
from bridge.steps import Actions, Array, Policy, Steps
from trainers.play.script import Script

logger = logging.getLogger(__name__)


class HeuristicPolicy(Policy):
    keeps_state = True

    def __init__(self, script: Script, spec: BehaviorSpec) -> None:
        self._script, self._spec = script, spec
        self._branches = branch_slices(spec)
        self.findings = Findings(spec.name)

    def act(self, steps: Steps) -> Actions:
        script = self._script
        script.refresh()
        try:
            actions = self._ask(steps)
        except PolicyError as error:
            if not script.fall_back():
                raise
            logger.warning("%s\nThe version before the edit plays on.", error)
            actions = self._ask(steps)
        script.played = True
        return actions

    def _ask(self, steps: Steps) -> Actions:
        try:
            given = self._script.function(steps, self._spec) if len(steps) else Actions()
        except Exception as error:
            raise self._fault(f"raised {self._script.explain(error)}") from error
        if not isinstance(given, Actions):
            raise self._fault(
                f"returned {type(given).__name__}. It must return "
                "bridge.Actions(continuous=..., discrete=...)."
            )
        return Actions(self._continuous(given.continuous, steps), self._discrete(given, steps))

    def _continuous(self, given: Any, steps: Steps) -> Array:
        values = self._table("continuous", given, len(steps), self._spec.continuous_size)
        if not (np.abs(values) <= 1).all():
            if not (finite := np.abs(values) <= np.finfo(np.float32).max).all():
                row = int(finite.all(axis=1).argmin())
                raise self._fault(f"gave {values[row].tolist()} to {_agent(steps, row)}.")
            self.findings.warn(
                "actions-out-of-range",
                f"{self._script} gives continuous actions beyond -1 to 1. They are sent as they "
                "are, but no trained policy can imitate them.",
            )
        return values.astype(np.float32)

    def _discrete(self, given: Actions, steps: Steps) -> Array:
        values = self._table("discrete", given.discrete, len(steps), len(self._branches))
        for index, branch in enumerate(self._branches):
            mask, choices = steps.action_mask[:, branch], values[:, index]
            chosen = choices[:, None] == np.arange(mask.shape[1])
            # Where everything is masked, any choice is as good as another.
            good = (chosen & (mask | ~mask.any(axis=1, keepdims=True))).any(axis=1)
            if not good.all():
                row = int(good.argmin())
                why = (
                    f"which is masked. It may take {np.flatnonzero(mask[row]).tolist()}"
                    if chosen[row].any()
                    else f"but the choices are the whole numbers from 0 to {mask.shape[1] - 1}"
                )
                raise self._fault(
                    f"chose {choices[row]:g} in branch {index} for {_agent(steps, row)}, {why}."
                )
        return values.astype(np.int32)

    def _table(self, kind: str, given: Any, count: int, width: int) -> Array:
        """float64 [count, width]. What is left out is zeros."""
        if given is None:
            return np.zeros((count, width))
        try:
            values = np.asarray(given, np.float64)
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise self._fault(f"gave {kind} actions that aren't an array: {error}") from error
        if width == 1 and values.shape == (count,):
            return values[:, None]
        if values.shape != (count, width):
            need = f"{count} decisions need {(count, width)}" if width else "the behavior has none"
            raise self._fault(f"gave {kind} actions of shape {values.shape}, but {need}.")
        return values

    def _fault(self, what: str) -> PolicyError:
        return PolicyError(f"Playing {self._spec.name!r}, {self._script} {what}")


def _agent(steps: Steps, row: int) -> str:
    return f"agent {steps.agent_id[row]} of player {steps.player[row]} (row {row})"
