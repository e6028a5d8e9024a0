"""What a run says of its cluster: each actor's steps, and how old their weights were."""

from collections import defaultdict, deque
from itertools import zip_longest
from typing import Any

from bridge.collector import Harvest
from trainers.cluster.source import MOST_LAG, Cluster, Round
from trainers.run.behavior import Behavior
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

_TOTALS = "steps", "bytes", "replacements"  # they run across resumes


class ClusterReport(Callback):
    def __init__(self) -> None:
        self._earlier: list[dict[str, Any]] = []  # before a resume
        self._actors: list[dict[str, Any]] = []
        # Each learner's gradient steps as the latest rounds began, newest first.
        self._updates: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=MOST_LAG + 1))

    def on_start(self, run: Run) -> None:
        self._list_actors(run)

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        self._list_actors(run)
        if not (isinstance(harvest, Round) and harvest.experience):
            return
        for behavior in run.behaviors.values():
            if behavior.learner and behavior.learning and not behavior.settings.threaded:
                updates = self._updates[behavior.name]
                updates.appendleft(behavior.learner.updates)
                if decisions := harvest.decisions_by_lag.total():
                    behind = sum(
                        count * (updates[0] - updates[min(lag, len(updates) - 1)])
                        for lag, count in harvest.decisions_by_lag.items()
                    )
                    behavior.note_lag(behind / decisions)

    def state(self, behavior: Behavior) -> Any:
        return [{name: actor[name] for name in _TOTALS} for actor in self._actors]

    def restore(self, behavior: Behavior, state: Any) -> None:
        self._earlier = state

    def _list_actors(self, run: Run) -> None:
        assert isinstance(run.source, Cluster)
        present = [slot.report() for slot in run.source.slots]
        nobody: dict[str, Any] = dict.fromkeys(_TOTALS, 0)
        self._actors = run.notes["actors"] = [
            now | {name: now[name] + then[name] for name in _TOTALS}
            for now, then in zip_longest(present, self._earlier, fillvalue=nobody)
        ]
