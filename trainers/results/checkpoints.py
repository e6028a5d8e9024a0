"""The checkpoint format."""

from __future__ import annotations

import io
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bridge.errors import InputError
from bridge.files import refuse_lfs_pointer
from bridge.specs import BehaviorSpec
from trainers.config import NetworkSettings
from trainers.config.trainer_types import TRAINER_TYPES
from trainers.networks.actor import Actor
from trainers.networks.distributions import Kind

FORMAT = 1
# The `parts` that are no callback's.
ANCHOR, CHOICES, OFFLINE, START = "Anchor", "AutoChoices", "LearntOffline", "StartsFrom"
_LEAVES = type(None), bool, int, float, str


@dataclass
class Checkpoint:
    """One behavior at one moment. On disk it is tensors and plain data, so loading runs no code."""

    spec: BehaviorSpec
    trainer_type: str
    network: dict[str, Any]  # the actor's `NetworkSettings`
    kind: Kind | None  # the actor's; None for a behavior that only plays a given policy
    saved_at: float
    step: int
    updates: int
    learner: dict[str, Any]  # weights, normalizers and optimizers
    random: dict[str, Any]
    metrics: dict[str, Any]
    history: list[dict[str, Any]]  # the numbered checkpoints that are kept
    parts: dict[str, Any] = field(default_factory=dict)  # each callback's state

    def to_bytes(self) -> bytes:
        data = {each.name: getattr(self, each.name) for each in fields(self)}
        data |= {"spec": self.spec.to_dict(), "playbridge_checkpoint": FORMAT}
        buffer = io.BytesIO()
        torch.save(_plain(data, self.spec.name), buffer)
        return buffer.getvalue()

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        return cls.of(load_file(path), path)

    @classmethod
    def of(cls, data: Any, path: Path) -> Checkpoint:
        """From what `load_file` gave."""
        version = data.pop("playbridge_checkpoint", None) if isinstance(data, dict) else None
        if not isinstance(version, int):
            empty = isinstance(data, dict) and not data
            raise InputError(
                f"{path} isn't a playbridge checkpoint, nor one of ML-Agents: it "
                f"{'is empty' if empty else 'holds no policy'}. Try a numbered one from its folder."
            )
        if version > FORMAT:
            raise InputError(f"{path} has format {version}, not {FORMAT}. Upgrade playbridge.")
        try:
            return cls(**{**data, "spec": BehaviorSpec.from_dict(data["spec"])})
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error}.") from error

    @property
    def learnt_offline(self) -> bool:
        """Files without that part have a built-in trainer's name to go by."""
        built_in = TRAINER_TYPES.get(self.trainer_type)
        return OFFLINE in self.parts or bool(built_in and built_in.traits.offline)

    def misfits(self, spec: BehaviorSpec) -> list[str]:
        """What keeps it from playing that behavior, a line each, as `behavior vs checkpoint`."""
        return spec.differences(self.spec)

    def actor_weights(self) -> dict[str, Any]:
        return {k[len("actor.") :]: v for k, v in self.learner.items() if k.startswith("actor.")}

    def actor(self, trust_code: bool = False) -> Actor:
        """The trained network, without its learner. A user's own network needs `trust_code`."""
        if self.kind is None:
            raise InputError(f"{self.spec.name!r} played a given policy, and has no network.")
        network = NetworkSettings.model_validate(self.network)
        if network.custom_network and not trust_code:
            raise InputError(
                f"{self.spec.name!r} has its own network, and building it runs the code in "
                f"{network.custom_network}. If you trust that, add --trust-code."
            )
        actor = Actor(self.spec, network, self.kind)
        weights = self.actor_weights()
        if misfits := misfits_of(actor.state_dict(), weights):
            heading = f"The network of {self.spec.name!r} has changed since this checkpoint:"
            raise InputError(f"{heading}\n{listing(misfits, 4)}")
        actor.load_state_dict(weights)
        return actor


def load_file(path: Path) -> Any:
    """What a .pt file holds, if that is only tensors and plain data."""
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():  # torch itself looks at no checksum
                raise zipfile.BadZipFile(damaged)
        # By name, torch can't open every path on Windows. It warns of a file that it then refuses.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return torch.load(file, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Can't read the checkpoint {path}: {error.strerror}.") from error
    except Exception as error:  # torch has no one exception for a bad file
        refuse_lfs_pointer(path)
        if path.suffix != ".pt":
            raise InputError(f"{path} isn't a checkpoint, which is a .pt file.") from error
        raise InputError(
            f"{path} is damaged, or holds more than tensors and plain data. To go back to an "
            "earlier checkpoint, copy a numbered one over it."
        ) from error


def _plain(value: Any, place: str) -> Any:
    """`value` in types that load without running code. Any other would show only at a resume."""
    if type(value) in _LEAVES or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.generic):
        return _plain(value.item(), place)
    if isinstance(value, Mapping):
        return {_plain(key, place): _plain(it, f"{place}/{key}") for key, it in value.items()}
    if isinstance(value, list | tuple):
        items = [_plain(item, place) for item in value]
        return items if isinstance(value, list) else tuple(items)
    raise InputError(
        f"A checkpoint can't hold the {type(value).__name__} at {place}. Use tensors, numbers "
        "and text, and lists, tuples and dicts of them."
    )


def listing(misfits: Mapping[str, str], most: int) -> str:
    lines = [f"{name}: {why}" for name, why in misfits.items()]
    return "\n".join(lines[:most] + [f"and {len(lines) - most} more"] * (len(lines) > most))


def misfits_of(state: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, str]:
    def shape(value: Any) -> list[int]:
        return list(getattr(value, "shape", ()))

    misfits = {}
    for name in {**state, **saved}:
        if name not in saved or name not in state:
            misfits[name] = "only in the checkpoint" if name in saved else "not in the checkpoint"
        elif shape(state[name]) != shape(saved[name]):
            misfits[name] = f"{shape(state[name])} here, {shape(saved[name])} in the checkpoint"
    return misfits
