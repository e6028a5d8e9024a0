"""How fast the game plays, how long an update takes, and so how many updates a step gets."""

import math

import numpy as np

from bridge.collector import Harvest

USUAL_SPEED = 500  # decisions a second, of a game that wasn't measured
SHORT_RUN, LEAST_LEARNING = 50_000, 80.0  # steps, and the seconds of learning that they get
MOST_UPDATES = 8  # for a step
_OVERHEAD = 2.2e-3  # seconds in each update
_MULTIPLICATIONS_A_SECOND = 15e9  # on one core of an ordinary processor
_STRETCHES, _MOST_HARVESTS = 5, 10_000


class Speedometer:
    """Times one behavior's exchanges, without the policy, learning or saving between them."""

    def __init__(self) -> None:
        self._harvests: list[tuple[float, int]] = []  # the seconds that brought so many decisions
        self._seconds = 0.0  # since the last of those

    def add(self, harvest: Harvest, behavior: str) -> None:
        self._seconds += harvest.seconds.get("game", 0) + harvest.seconds.get("bridge", 0)
        tally = harvest.tallies.get(behavior)
        if tally and tally.decisions and len(self._harvests) < _MOST_HARVESTS:
            self._harvests.append((self._seconds, tally.decisions))
            self._seconds = 0.0

    def read(self) -> float | None:
        """Decisions a second, as 1, 2 or 5 times a power of ten. It is the median of a few
        stretches of play, so a slow start or a pause doesn't count."""
        # The first decisions had been waiting, or came at the end of the game's start-up.
        if not (harvests := self._harvests[1:]):
            return None
        stretches = np.array_split(np.array(harvests), min(_STRETCHES, len(harvests)))
        each_takes = np.median([np.divide(*each.sum(axis=0)) for each in stretches])
        if each_takes <= 0:  # too fast for the clock
            return None
        speed = 1 / each_takes
        round_speeds = np.array([1, 2, 5, 10]) * 10.0 ** math.floor(math.log10(speed))
        return float(round_speeds[np.abs(np.log(round_speeds / speed)).argmin()])


def update_seconds(multiplications: int) -> float:
    """By arithmetic and not by a stopwatch, so that a seed and a speed repeat a run."""
    return _OVERHEAD + multiplications / _MULTIPLICATIONS_A_SECOND


def updates_per_step(seconds: float, speed: float, steps: int) -> float:
    """As many updates of so many `seconds` as fit in the time that the game plays. A run that
    would be over in moments makes the game wait, for twice as long if it has eight times the steps.
    """
    least_learning = LEAST_LEARNING * max(steps / SHORT_RUN, 1) ** (1 / 3)
    least = min(least_learning / (max(steps, 1) * seconds), 0.5)
    return float(min(max(1 / (speed * seconds), least), MOST_UPDATES))
