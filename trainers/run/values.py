"""What a critic expected of the game's own reward, at each decision of an episode on a page."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bridge import Array
from trainers.buffers import Rows, observations_in
from trainers.config.load import load_quietly
from trainers.learner import Context, learner_class
from trainers.networks import as_tensor, one_hot
from trainers.results.checkpoints import Checkpoint
from trainers.results.folder import RunFolder, latest_checkpoint
from trainers.results.showreel import Columns


def critic_values(learner: Any, episode: Columns) -> Array | None:
    """None if it has no critic for that reward, or a group's, which needs the agent's mates."""
    with suppress(Exception), torch.no_grad():  # such as a user's subclass with another critic
        actor, names = learner.policy.actor, ("action_mask", "continuous", "discrete")
        mask, continuous, discrete = (as_tensor(episode[name], actor.device) for name in names)
        choices = one_hot(discrete, actor.spec.discrete_branches)
        memory = continuous.new_zeros(1, learner.policy.memory_size)
        observations = observations_in(episode, np.arange(len(mask)), actor.device)
        rows = Rows(observations, mask, continuous, choices, memory, None, {})
        if not learner.intake.mates:
            values = learner.episode_values(rows)[:, learner.signals.names.index("extrinsic")]
            return np.asarray(values.cpu())
    return None


def stored_values(policies: Iterable[Path], name: str, episode: Columns) -> Array | None:
    """By the checkpoint that a policy is, or that lies beside its model. It runs no user's code."""
    for path in policies:
        homes = path, path.with_suffix(""), RunFolder(path).of(name)
        for file in path.with_suffix(".pt"), *map(latest_checkpoint, homes):
            with suppress(Exception), ExitStack() as stack:  # it may be missing, or ML-Agents'
                stack.callback(logging.disable, logging.NOTSET)
                logging.disable(logging.WARNING)  # what a new learner says is about training
                saved, run = Checkpoint.read(file), file.resolve().parents[1]
                settings = load_quietly(run / "configuration.yaml").for_behavior(name)
                names_code = "custom_network" in settings.model_dump_json(exclude_none=True)
                if saved.spec.name == name and not (names_code or ":" in settings.trainer_type):
                    learner = learner_class(settings)(saved.spec, settings, Context())
                    missing, _ = learner.load_state_dict(saved.learner, strict=False)
                    if all(each.endswith(".moments") for each in missing):
                        return critic_values(learner, episode)
    return None
