"""Keeps some of a run's latest episodes, for its report to replay."""

import time
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import torch

from bridge import Array, Harvest
from trainers.buffers import Rows, observations_in
from trainers.networks import as_tensor, one_hot
from trainers.results.folder import EPISODES
from trainers.results.showreel import Columns, Showreel, showreels_json
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

_AT_ONCE = 8  # episodes of each behavior
_TIME_SHARE = 0.005  # of the run, beyond which no new episode is followed


class Showreels(Callback):
    def __init__(self) -> None:
        self._reels: dict[str, Showreel] = defaultdict(partial(Showreel, _AT_ONCE, latest=True))
        self._spent = 0.0

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        began, has_time = time.thread_time(), self._spent <= _TIME_SHARE * run.played
        for name, table in harvest.experience.items():
            if has_time or (name in self._reels and self._reels[name].running):
                self._reels[name].add(table, lambda _: has_time)
        self._spent += time.thread_time() - began

    def on_end(self, run: Run) -> None:
        reels = [
            (reel, f"{name}, late in training", partial(critic_values, run.behaviors[name].learner))
            for name, reel in self._reels.items()
        ]
        try:
            if reels:
                run.folder.write_text(EPISODES, showreels_json(reels))
        except Exception as error:  # whatever went wrong, the run is worth more than its page
            run.findings.warn("report-gaps", f"{EPISODES} can't be written: {error}")


@torch.no_grad()
def critic_values(learner: Any, episode: Columns) -> Array | None:
    """What the critic expects of the game's own reward, at each decision."""
    if not hasattr(learner, "episode_values"):
        return None
    actor, every = learner.policy.actor, np.arange(len(episode["reward"]))
    mask, continuous, discrete = (
        as_tensor(episode[name], actor.device) for name in ("action_mask", "continuous", "discrete")
    )
    choices = one_hot(discrete, actor.spec.discrete_branches)
    memory = continuous.new_zeros(1, learner.policy.memory_size)
    observations = observations_in(episode, every, actor.device)
    values = learner.episode_values(Rows(observations, mask, continuous, choices, memory, None, {}))
    if values is None or "extrinsic" not in learner.signals.names:
        return None
    return np.asarray(values[:, learner.signals.names.index("extrinsic")].cpu())
