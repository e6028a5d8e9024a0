"""What a critic expected of the game's own reward, at each decision of an episode on a page."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bridge import Array
from bridge.findings import forwarding
from trainers.buffers import Rows, observations_in
from trainers.config.load import load_quietly
from trainers.learner import Context, learner_class
from trainers.networks import as_tensor, one_hot
from trainers.results.checkpoints import Checkpoint
from trainers.results.folder import RunFolder, latest_checkpoint
from trainers.results.showreel import Columns


@torch.no_grad()
def critic_values(learner: Any, episode: Columns) -> Array | None:
    """None for a group's critic, which would need the agent's mates."""
    has_critic = hasattr(learner, "episode_values") and not learner.intake.mates
    if not (has_critic and "extrinsic" in learner.signals.names):
        return None
    actor, names = learner.policy.actor, ("action_mask", "continuous", "discrete")
    mask, continuous, discrete = (as_tensor(episode[name], actor.device) for name in names)
    choices = one_hot(discrete, actor.spec.discrete_branches)
    memory = continuous.new_zeros(1, learner.policy.memory_size)
    observations = observations_in(episode, np.arange(len(mask)), actor.device)
    values = learner.episode_values(Rows(observations, mask, continuous, choices, memory, None, {}))
    return np.asarray(values[:, learner.signals.names.index("extrinsic")].cpu())


def stored_values(policies: Iterable[Path], name: str, episode: Columns) -> Array | None:
    """By the checkpoint that a policy is, or that lies beside its model. It runs no user's code."""
    for path in policies:
        homes = path, path.with_suffix(""), RunFolder(path).of(name)
        for file in path.with_suffix(".pt"), *map(latest_checkpoint, homes):
            # The page does without if there is none, or it is ML-Agents'. Nobody trains, either.
            with suppress(Exception), forwarding(lambda *finding: None):
                saved = Checkpoint.read(file)
                config = load_quietly(file.resolve().parents[1] / "configuration.yaml")
                settings = config.for_behavior(name)
                names_code = "custom_network" in settings.model_dump_json(exclude_none=True)
                if saved.spec.name == name and not (names_code or ":" in settings.trainer_type):
                    learner = learner_class(settings)(saved.spec, settings, Context())
                    missing, _ = learner.load_state_dict(saved.learner, strict=False)
                    if all(each.endswith(".moments") for each in missing):
                        return critic_values(learner, episode)
    return None
