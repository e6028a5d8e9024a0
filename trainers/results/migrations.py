"""Older checkpoints, brought up to today's format as they are read. Nothing else knows of them.

Each step works on plain data, and states the names of its time itself. It must not ask today's
classes, since they change. To change the format, append a step and store a fixture.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

Data: TypeAlias = dict[str, Any]

# Keys that came after the first checkpoints, with the values that those networks had.
_V1_NETWORK = {
    "layer_norm": False,
    "entity_encode_type": "attention",
    "attention_size": 128,
    "export_noise": True,
}

# The modules that each optimizer of version 1 trained, in the order in which its moments lay.
_V1_PPO = {"optimizer": ["actor.", "value_head."], "critic_optimizer": ["critic.", "group_critic."]}
_V1_TD3 = {"actor_optimizer": ["actor."], "critic_optimizer": ["critics."]}
_V1_MARWIL = {"optimizer": ["actor.", "critic."]}
_V1_XQC_ENCODER = "actor.body.encoder."
_V1_OPTIMIZERS = {
    "ppo": _V1_PPO,
    "poca": _V1_PPO,
    "sac": {"optimizer": ["actor.", "critics.", "log_alpha"]},
    "td3": _V1_TD3,
    "ddpg": _V1_TD3,
    "maddpg": _V1_TD3,
    "xqc": {
        "critic_optimizer": ["critics.", _V1_XQC_ENCODER],
        "actor_optimizer": ["actor.", "log_alpha"],
    },
    "marwil": _V1_MARWIL,
    "bc": _V1_MARWIL,
}
_V1_OTHER_OPTIMIZERS = {
    "cloning.optimizer": ["actor."],
    "signals.models.curiosity.optimizer": ["signals.models.curiosity."],
    "signals.models.gail.optimizer": ["signals.models.gail."],
    "signals.models.rnd.optimizer": ["signals.models.rnd.predictor."],
}
_V1_NOT_WEIGHTS = {
    *("mean", "scale", "_extra_state"),  # of a normalizer
    *("running_mean", "running_var", "num_batches_tracked"),  # of a batch norm
    *("moments", "step"),  # of Adam
    "beta",  # of GAIL
}


def _from_version_1(data: Data) -> None:
    parts = data.setdefault("parts", {})
    data["anchor"] = parts.pop("Anchor", {})
    data["chosen"] = parts.pop("AutoChoices", None)
    data["starts_from"] = parts.pop("StartsFrom", None)
    data["learnt_offline"] = parts.pop("LearntOffline", data["trainer_type"] in ("marwil", "bc"))
    if data["network"]:
        data["network"] = _V1_NETWORK | data["network"]
    data["moments"] = _name_moments(data["learner"], data["trainer_type"], data["network"])
    if "returns._extra_state" in data["learner"] and "log_alpha" in data["learner"]:
        _name_return_statistics(data["learner"])  # XQC's, or those of a user's copy of it
    if data["trainer_type"] == "xqc" and data["learner"]:
        data["learner"]["successes._extra_state"] = {}
    if league := parts.get("SelfPlay"):
        league["saved_at"], league["turn_began_at"], league["since_swap"] = league.pop("clocks")
    if health := parts.get("Health"):
        _estimate_periods(health)
    if best := parts.get("BestModel"):
        score = best["score"], 0.0, 0.0, 16  # it had no interval, and keeps its place until beaten
        plateau = {"level": best.get("level"), "scores_since": best.get("flat_periods", 0)}
        parts["BestModel"] = {"best": {"step": best["step"], "score": score}, "record": score}
        parts["BestModel"] |= {"measure": "elo" if league else "reward", "training": plateau}


def _estimate_periods(health: Data) -> None:
    """The first episodes' mean favored the short ones, so it doesn't stand for random play."""
    points = []
    for step, episodes, mean, variance in health.pop("periods"):
        reach = 40.0 if health["rated"] else 2 * (variance / episodes) ** 0.5
        score = {"mean": mean, "below": reach, "above": reach, "episodes": episodes}
        points += [{"step": step, "score": score}] if episodes >= 16 else []
    if points:
        name = "elo" if health["rated"] else "reward"
        health["curves"] = {name: {"points": points, "latest": points[-1]}}


def _name_return_statistics(state: Data) -> None:
    total, size, peak, steps, episodes, terminals, rewards, sizes = state["returns._extra_state"]
    state["returns._extra_state"] = {
        "steps": int(total[0]),
        "longest_episode": int(steps[0] / max(episodes[0], 1)),
        "size": size.tolist(),
        "peak": peak.tolist(),
        "recent_steps": steps.tolist(),
        "recent_episodes": episodes.tolist(),
        "recent_terminals": terminals.tolist(),
        "recent_rewards": rewards.tolist(),
        "recent_sizes": sizes.tolist(),
    }


def _name_moments(state: Data, trainer: str, network: Data) -> dict[str, dict[str, Tensor]]:
    """Takes each optimizer's one tensor of moments out of `state`, and splits it by weight.

    Only a user's own code knows the order in their learner or network. Those moments stay in
    `state`, where that code finds them, and get their names at the next save.
    """
    if trainer not in _V1_OPTIMIZERS or network.get("custom_network"):
        return {}
    named = {}
    for optimizer, prefixes in (_V1_OPTIMIZERS[trainer] | _V1_OTHER_OPTIMIZERS).items():
        if (moments := state.pop(f"{optimizer}.moments", None)) is None:
            continue
        weights = [name for prefix in prefixes for name in state if name.startswith(prefix)]
        weights = [name for name in weights if name.rpartition(".")[2] not in _V1_NOT_WEIGHTS]
        if (trainer, optimizer) == ("xqc", "actor_optimizer"):
            weights = [name for name in weights if not name.startswith(_V1_XQC_ENCODER)]
        if trainer in ("marwil", "bc"):
            weights = [name for name in weights if name != "actor.log_std"]  # it was frozen
        pieces = torch.split(moments, [state[name].numel() for name in weights], dim=1)
        named[optimizer] = {
            name: piece.view(2, *state[name].shape)
            for name, piece in zip(weights, pieces, strict=True)
        }
    return named


_STEPS: list[Callable[[Data], None]] = [_from_version_1]
VERSION = len(_STEPS) + 1


def upgrade(data: Data, version: int) -> None:
    """Changes what a checkpoint of that version held into what one of `VERSION` holds."""
    for step in _STEPS[version - 1 :]:
        step(data)
