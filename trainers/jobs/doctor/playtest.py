"""One stretch of play, and all that was seen in it."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from bridge import Array, BehaviorSpec, Break, Ending, Experience, Harvest, Players, Report
from bridge.errors import PlayerError, ProtocolError
from bridge.experience.episodes import Episode, rows_of
from bridge.experience.intake import QueueLimits
from bridge.experience.nan_guard import is_finite, zeroed
from bridge.players import AgentList
from bridge.reward_parts import without_parts
from bridge.specs import branch_slices
from trainers.auto.pace import Speedometer
from trainers.auto.scene import SceneStatistics
from trainers.jobs.doctor.sensor_checks import Camera, Ranges
from trainers.play.playthrough import Playthrough, PolicyFor
from trainers.play.scores import Spread
from trainers.play.wrappers import PlayersWrapper

_LONGEST_TURN = 1.0  # seconds between polls that count. More is a pause in a heuristic, say
# Unless told otherwise, we watch for LEAST_EXCHANGES, and on until every behavior has had
# ENOUGH_EPISODES. MOST_EXCHANGES outlasts the Max Step of Unity's examples, 5,000.
LEAST_EXCHANGES, MOST_EXCHANGES, ENOUGH_EPISODES = 1200, 6000, 20
MOST_LIVES = 50_000  # later ones count in the scores, but aren't followed
_LEAST_ABSENCE = 200  # exchanges, before an agent can count as vanished


class Monitor(PlayersWrapper):
    """What only the raw reports show: silence, breaks, and numbers that aren't finite.

    It passes on zeros for those numbers, or the queues would drop the episodes that show them.
    `ticks` counts each player's reports, as the queues do. `seconds` runs while a game is
    connected, and starts again at the first report. A pool's `has_contact` tells whether one is,
    since a game whose agents never ask for a decision sends no report.
    """

    def __init__(self, players: Players) -> None:
        super().__init__(players)
        # By behavior, and then by a sensor's index or a reward's name: the first that it sent.
        self.not_finite: defaultdict[str, dict[int | str, str]] = defaultdict(dict)
        self.ticks: Counter[int] = Counter()
        self.breaks: list[tuple[Break, int]] = []  # with the player's tick
        self.connected = self._has_agents = False
        self.seconds = self.silence = 0.0
        self._polled = time.monotonic()

    @property
    def exchanges(self) -> int:
        return max(self.ticks.values(), default=0)

    def count(self, cause: str) -> int:
        return sum(each.cause == cause for each, _ in self.breaks)

    def watched_until(self, player: int, tick: int) -> int:
        """The last tick at which an agent that reported at `tick` could have reported again."""
        ends = (at for each, at in self.breaks if each.player == player and at >= tick)
        return next(ends, self.ticks[player])

    def poll(self, timeout: float) -> Sequence[Report | Break]:
        events = self._players.poll(timeout)
        before, self._polled = self._polled, time.monotonic()
        self.connected |= bool(events) or getattr(self._players, "has_contact", True)
        if self.connected:
            passed = min(self._polled - before, _LONGEST_TURN)
            self.seconds, self.silence = self.seconds + passed, self.silence + passed
        return [self._note(event) for event in events]

    def _note(self, event: Report | Break) -> Report | Break:
        if isinstance(event, Break):
            self.breaks.append((event, self.ticks[event.player]))
            return event
        self.ticks[event.player] += 1
        if event.lists:
            self.silence = 0.0
            if not self._has_agents:
                self.seconds, self._has_agents = 0.0, True
        return Report(event.player, [self._clean(entries) for entries in event.lists])

    def _clean(self, entries: AgentList) -> AgentList:
        spec, team, steps = entries
        if is_finite(steps):
            return entries
        sensors = without_parts(spec.with_parts_split(), steps.observations)
        columns: dict[int | str, Array] = dict(enumerate(sensors))
        columns |= {"reward": steps.reward, "group reward": steps.group_reward}
        for place, column in columns.items():
            for row, *index in np.argwhere(~np.isfinite(column))[:1].tolist():
                sent = f"agent {steps.agent_id[row]} sent {column[row, *index]}"
                example = f"{sent} at index {index}" if index else sent
                self.not_finite[spec.name].setdefault(place, example)
        return AgentList(spec, team, zeroed(steps))


class Notes:
    """What one behavior's experience shows, in bounded memory."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self.spec, self.scene, self.speedometer = spec, SceneStatistics(spec), Speedometer()
        self.sensors = [Camera(each) if each.is_image else Ranges(each) for each in spec.sensors]
        self.lives: list[Episode] = []  # as they ended, and last those that were still running
        self.reward, self.group_reward = Spread(), Spread()  # that followed an action
        self.first_reward = Spread()  # that came with a first decision, and so followed none
        self.longest_gap = 0  # ticks between two reports of one agent
        self.all_masked = np.zeros(len(spec.discrete_branches), int)  # decisions with all masked

    def add(self, table: Experience) -> None:
        self.scene.add(table)
        linked = table.next >= 0
        rows = np.flatnonzero(linked | (table.ending != Ending.OPEN))  # open tails come again later
        before = np.flatnonzero(linked)
        after = before + 1
        for notes, column in zip(self.sensors, table.observations, strict=True):
            notes.add(column, rows, before[~table.done[after]])
        self.reward.add(table.reward[after])
        self.group_reward.add(table.group_reward[after])
        self.first_reward.add(table.reward[rows[table.step[rows] == 0]])
        gaps = table.tick[after] - table.tick[before]
        self.longest_gap = int(gaps.max(initial=self.longest_gap))
        masks = table.action_mask[rows[~table.done[rows]]]
        for index, branch in enumerate(branch_slices(self.spec)):
            self.all_masked[index] += np.count_nonzero(~masks[:, branch].any(axis=1))

    def add_lives(self, episodes: Iterable[Episode]) -> None:
        self.lives += islice(episodes, MOST_LIVES - len(self.lives))


@dataclass(frozen=True)
class Length:
    """How long to playtest: until the first of these. With only `seconds`, as long as it takes."""

    seconds: float = 20.0
    steps: float = math.inf
    episodes: float = math.inf
    exchanges: float = math.inf


class Playtest:
    def __init__(self, players: Players, policy_for: PolicyFor, limits: QueueLimits) -> None:
        self.monitor = Monitor(players)
        self.notes: dict[str, Notes] = {}
        self.failure: str | None = None  # why the game couldn't go on
        self._playthrough = Playthrough(self.monitor, policy_for, limits, self._keep, self._watch)
        self.scores = self._playthrough.scores

    def play(self, length: Length, stop: Callable[[], bool] = lambda: False) -> None:
        """Also ends at Stop in the editor, and when a game that has connected fails."""
        try:
            with suppress(KeyboardInterrupt):
                totals = length.steps, length.episodes
                self._playthrough.play(*totals, stop=lambda: stop() or self._is_over(length))
        except (PlayerError, ProtocolError) as error:
            if not self.monitor.connected:
                raise
            self.failure = str(error)
        for name, tally in self._playthrough.finish().tallies.items():
            self.notes[name].add_lives(rows_of(tally.running))

    def vanished(self, name: str) -> list[Episode]:
        """Lives with no done, silent for far longer than any agent was that came back."""
        notes = self.notes[name]
        patience = max(_LEAST_ABSENCE, 3 * notes.longest_gap)
        return [
            life
            for life in notes.lives
            if life.ending in (Ending.OPEN, Ending.ABANDONED)
            and self.monitor.watched_until(life.player, life.tick) - life.tick > patience
        ]

    def _keep(self, experience: Experience) -> None:
        self.notes[experience.spec.name].add(experience)

    def _watch(self, harvest: Harvest) -> None:
        for spec, _ in harvest.arrivals:
            self.notes.setdefault(spec.name, Notes(spec))
        for name, tally in harvest.tallies.items():
            self.notes[name].speedometer.add(harvest, name)
            ended = (each for each in rows_of(tally.events) if each.ending != Ending.OPEN)
            self.notes[name].add_lives(ended)

    def _is_over(self, length: Length) -> bool:
        monitor = self.monitor
        if monitor.seconds >= length.seconds or monitor.count("stop"):
            return True
        if length != Length(length.seconds):
            return monitor.exchanges >= length.exchanges
        enough = all(score.ended >= ENOUGH_EPISODES for score in self.scores.values())
        return monitor.exchanges >= (LEAST_EXCHANGES if enough else MOST_EXCHANGES)
