"""A first config for a scene, from what was seen of it."""

from typing import Any

from trainers.config.document import write_document
from trainers.jobs.doctor.checks import LARGE_REWARD, TINY_REWARD
from trainers.jobs.doctor.notes import Ranges
from trainers.jobs.doctor.watch import Watch

_HEADER = (
    "# A first config, from `playbridge doctor`. Raise max_steps if the reward still climbs.\n"
)
_ENCODERS = ((20, "simple"), (5, "match3"), (0, "fully_connected"))  # by the least side they take
_RARE = 1e-3  # the share of actions with a reward, below which curiosity is worth its cost


def starter_config(watch: Watch) -> str:
    behaviors = {name: _behavior(watch, name) for name in watch.notes}
    return _HEADER + write_document({"behaviors": behaviors})


def _behavior(watch: Watch, name: str) -> dict[str, Any]:
    notes, score = watch.notes[name], watch.scores[name]
    spec = notes.spec
    wide = spec.continuous_size > 8
    length = score.length.mean if score.length.count else float("inf")
    settings: dict[str, Any] = {
        "trainer_type": "poca" if notes.grouped else "ppo",
        "hyperparameters": {
            "batch_size": 1024 if wide else 128,
            "buffer_size": 10240 if wide else 2048,
            "learning_rate": 3e-4,
            "beta": 5e-3 if spec.discrete_branches else 1e-3,
        },
        "network_settings": {
            "normalize": any(
                isinstance(each, Ranges) and max(map(abs, each.bounds)) > 2
                for each in notes.sensors
            ),
            "hidden_units": 256 if wide else 128,
            "num_layers": 2,
        },
        "reward_signals": {"extrinsic": {"gamma": 0.99, "strength": 1.0}},
        "time_horizon": 64 if length < 200 else 128,
        "max_steps": 5_000_000 if wide else 500_000,
        "summary_freq": 10_000,
    }
    if sides := [min(each.shape[1:]) for each in spec.sensors if each.is_image]:
        encoder = next(kind for least, kind in _ENCODERS if min(sides) >= least)
        settings["network_settings"]["vis_encode_type"] = encoder
    largest = float(abs(notes.rewards).max(initial=0))
    if largest > LARGE_REWARD or 0 < largest < TINY_REWARD / 10:
        settings["reward_signals"]["extrinsic"]["strength"] = float(f"{1 / largest:.1g}")
    if (notes.rewards != 0).sum() < _RARE * len(notes.rewards):
        settings["reward_signals"]["curiosity"] = {"gamma": 0.99, "strength": 0.02}
    if len(watch.watcher.teams[name]) > 1:
        settings["self_play"] = {"save_steps": 20_000, "team_change": 100_000, "window": 10}
    return settings
