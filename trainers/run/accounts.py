"""What became of each step that a behavior played."""

from collections import Counter

import numpy as np

from bridge.collector import Harvest
from bridge.findings import Finding, Findings, Level
from trainers.config import BehaviorSettings

_DEFAULT_BUFFER = 10_240  # PPO's, for a learner that has no rollout of its own
_UNANSWERED_SHARE, _UNANSWERED_LEAST = 0.5, 200
_UNUSED_SHARE = 0.1


def buffer_size(settings: BehaviorSettings) -> int:
    size: int | None = dict(settings.hyperparameters).get("buffer_size")
    return size if size and settings.trainer.traits.on_policy else _DEFAULT_BUFFER


class StepAccounts:
    """Counts each decision under one heading; docs/reference/files.md lists them."""

    def __init__(self, behavior: str, findings: Findings) -> None:
        self._name, self._findings = behavior, findings
        self._counts = Counter(given_to_learner=0)
        self._played = self._meant = 0  # decisions: all, and those made for the learner's sake
        self._unanswered = self._unused = self._live = 0  # while it was learning
        self.clipped = 0  # readings of a sensor or a reward

    def count(self, harvest: Harvest, learning: bool, in_time: bool) -> None:
        """A harvest that goes past the end of learning isn't `in_time`, and isn't learnt from."""
        table, tally = harvest.experience.get(self._name), harvest.tallies.get(self._name)
        transitions = 0 if table is None else int(np.count_nonzero(table.next >= 0))
        given = transitions if learning and in_time else 0
        self._counts["given_to_learner"] += given
        self._counts["after_learning"] += transitions - given
        self._unused -= given
        if tally is None:
            return
        self._counts.update(tally.left_out)
        self._played += tally.decisions
        self.clipped += tally.clipped
        if learning:
            self._meant += tally.decisions - tally.left_out["only_played"]
            self._unused += tally.decisions - tally.left_out.total()
            self._unanswered += tally.left_out["unanswered"]
            self._live = tally.live_agents
            if self._unanswered > max(_UNANSWERED_SHARE * self._meant, _UNANSWERED_LEAST):
                self._findings.warn(
                    "steps-thrown-away",
                    f"{self._unanswered:,} of the first {self._meant:,} decisions of "
                    f"{self._name!r} teach nothing: before their outcome came, the agent fell "
                    "silent, changed its behavior, or was reset.",
                    "Call EndEpisode before an agent leaves. If it is only waiting for its turn, "
                    "raise --silence-limit.",
                )

    def set_aside(self, steps: int, heading: str) -> None:
        """These were counted as given, but are older than a learner that can't use them."""
        self._counts["given_to_learner"] -= steps
        self._counts[heading] += steps

    def close(self, settings: BehaviorSettings) -> None:
        """Says so if more than a buffer was still on its way to the learner when learning ended."""
        unused, buffer = self._unused - self._live, buffer_size(settings)
        if unused > buffer:
            serious = unused > max(2 * buffer, _UNUSED_SHARE * self._meant)
            level: Level = "warning" if serious else "note"
            what = (
                f"{unused:,} of the {self._meant:,} steps that {self._name!r} played were never "
                "learnt from: their trajectories hadn't reached the learner when learning ended."
            )
            cure = "Raise max_steps, or use fewer agents, a lower time_horizon or shorter episodes."
            self._findings.add(Finding(level, "steps-unused", what, cure))

    def report(self, steps: int) -> dict[str, int]:
        """They add up to `steps`, which includes those before a resume."""
        rest = {
            "not_delivered": self._played - self._counts.total(),
            "earlier": steps - self._played,
        }
        return {name: count for name, count in (self._counts | Counter(rest)).items() if count}
