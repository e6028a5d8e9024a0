"""Single-stepping: the game stands still while one agent's decision is on the screen."""

import math
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from bridge import Actions, AgentList, Array, Break, Players, Report, SensorSpec
from bridge.specs import branch_slices
from bridge.text import printable
from trainers.play.wrappers import PlayersWrapper

_PROMPT = "Enter: next, a number: that many, a: another agent, c: continue, q: quit > "
_PATIENCE = 1000  # exchanges without the agent, after which another is followed


class Stepper(PlayersWrapper):
    """Follows `agent`; with None, the first to ask. Raises KeyboardInterrupt to quit."""

    def __init__(self, players: Players, agent: int | None = None) -> None:
        super().__init__(players)
        self._agent = agent
        self._player: int | None = None
        self._report: Report | None = None
        self._to_skip: float = 0
        self._absent = 0

    def poll(self, timeout: float) -> Sequence[Report | Break]:
        events = self._players.poll(timeout)
        for event in events:
            if isinstance(event, Report) and self._player in (None, event.player):
                self._player, self._report = event.player, event
        return events

    def reply(self, player: int, actions: Sequence[Actions | None]) -> None:
        if self._report and player == self._player and self._to_skip < math.inf:
            self._show(self._report, actions)
        self._players.reply(player, actions)

    def _show(self, report: Report, actions: Sequence[Actions | None]) -> None:
        ids = sorted({each for _, _, steps in report.lists for each in steps.agent_id.tolist()})
        self._absent += 1
        if ids and (self._agent is None or self._absent > _PATIENCE):
            self._agent = ids[0]
        if self._agent not in ids:
            return
        self._absent = 0
        for entries, answer in zip(report.lists, actions, strict=True):
            for row in np.flatnonzero(entries.steps.agent_id == self._agent).tolist():
                print("\n".join(_entry(entries, row, answer)))
        self._to_skip -= 1
        while self._to_skip <= 0:
            command = _ask()
            if command == "q":
                raise KeyboardInterrupt
            if command == "a":
                self._agent = ids[(ids.index(self._agent) + 1) % len(ids)]
            number = int(command) if command.isdecimal() and len(command) < 10 else 0
            self._to_skip = {"": 1, "a": 1, "c": math.inf}.get(command, number)


def _ask() -> str:
    """A line from the user. Meanwhile, a single Ctrl-C or SIGTERM quits."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                before = signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, before)
        try:
            return input(_PROMPT).strip().lower()
        except EOFError:
            return "q"


def _entry(entries: AgentList, row: int, answer: Actions | None) -> Iterator[str]:
    spec, team, steps = entries
    yield f"\n{printable(spec.name)}, team {team}, agent {steps.agent_id[row]}"
    yield f"  reward since its last report: {steps.reward[row]:g}"
    if steps.group_id[row]:
        yield f"  and for group {steps.group_id[row]}: {steps.group_reward[row]:g}"
    for sensor, rows in zip(spec.sensors, steps.observations, strict=True):
        yield _observation(sensor, rows[row])
    if steps.done[row] or answer is None:
        yield f"  the episode ends: {'interrupted' if steps.interrupted[row] else 'terminal'}"
        return
    action = answer[np.count_nonzero(~steps.done[:row], keepdims=True)]
    if spec.continuous_size and action.continuous is not None:
        yield f"  continuous action: {action.continuous[0].round(3)}"
    if action.discrete is not None:
        for index, branch in enumerate(branch_slices(spec)):
            allowed = np.flatnonzero(steps.action_mask[row, branch]).tolist()
            yield f"  branch {index}: takes {action.discrete[0, index]} of {allowed}"


def _observation(sensor: SensorSpec, values: Array) -> str:
    label = f"  {printable(sensor.name)} {list(sensor.shape)}: "
    if sensor.is_image:
        return f"{label}from {values.min():g} to {values.max():g}, mean {values.mean():.3g}"
    return label + np.array2string(values, 100, 3, suppress_small=True, prefix=label)
