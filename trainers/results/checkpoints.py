"""The checkpoint format, and putting a checkpoint's weights into a learner."""

from __future__ import annotations

import io
import logging
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from bridge.errors import InputError
from bridge.specs import BehaviorSpec
from trainers.config import NetworkSettings
from trainers.learner import Learner
from trainers.networks.actor import Actor
from trainers.networks.distributions import Kind
from trainers.optim import Adam

logger = logging.getLogger(__name__)

FORMAT = 1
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
        try:
            with zipfile.ZipFile(path) as archive:
                if damaged := archive.testzip():  # torch itself looks at no checksum
                    raise zipfile.BadZipFile(damaged)
            data = torch.load(path, map_location="cpu", weights_only=True)
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"Can't read the checkpoint {path}: {error.strerror}.") from error
        except Exception as error:  # torch has no one exception for a bad file
            if path.suffix != ".pt":
                raise InputError(f"{path} isn't a checkpoint, which is a .pt file.") from error
            raise InputError(
                f"{path} is damaged, or holds more than tensors and plain data. To go back to an "
                "earlier checkpoint, copy a numbered one over it."
            ) from error
        version = data.pop("playbridge_checkpoint", None) if isinstance(data, dict) else None
        if not isinstance(version, int):
            raise InputError(
                f"{path} isn't a playbridge checkpoint. Those of ML-Agents can't be continued, "
                "but `playbridge play` runs and records its .onnx models."
            )
        if version > FORMAT:
            raise InputError(f"{path} has format {version}, not {FORMAT}. Upgrade playbridge.")
        try:
            return cls(**{**data, "spec": BehaviorSpec.from_dict(data["spec"])})
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error}.") from error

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
        weights = {k[len("actor.") :]: v for k, v in self.learner.items() if k.startswith("actor.")}
        if misfits := _misfits(actor.state_dict(), weights):
            heading = f"The network of {self.spec.name!r} has changed since this checkpoint:"
            raise InputError(f"{heading}\n{_listing(misfits, 4)}")
        actor.load_state_dict(weights)
        return actor


def load_exactly(learner: Learner, saved: Mapping[str, Any], source: Path) -> None:
    """For resuming, where a network that doesn't fit is an error. Cloning may come or go."""
    state = _shaped_like(learner, saved)
    saved = {k: v for k, v in saved.items() if k in state or not k.startswith("cloning.")}
    saved = {k: v for k, v in state.items() if k.startswith("cloning.")} | saved
    if misfits := _misfits(state, saved):
        raise InputError(
            f"The config's network doesn't fit {source}:\n{_listing(misfits, 4)}\nRestore the "
            "run's settings (see its configuration.yaml), or start a new run with "
            "--initialize-from."
        )
    learner.load_state_dict(saved)


def load_what_fits(learner: Learner, saved: Mapping[str, Any], source: Path) -> None:
    """For a new run. Its optimizers start afresh."""
    state = _shaped_like(learner, saved)
    modules = learner.named_modules() if isinstance(learner, nn.Module) else ()
    optimizers = tuple(f"{name}." for name, module in modules if isinstance(module, Adam))
    weights = [name for name in state if not name.startswith(optimizers)]
    misfits = _misfits(state, saved)
    left = {name: misfits[name] for name in weights if name in misfits}
    if not any(name.startswith("actor.") and name not in misfits for name in weights):
        raise InputError(f"Nothing in {source} fits this actor:\n{_listing(left, 4)}")
    learner.load_state_dict(state | {name: saved[name] for name in weights if name not in misfits})
    logger.info("Loaded %d of %d tensors from %s.", len(weights) - len(left), len(weights), source)
    if left:
        logger.warning("These start afresh:\n%s", _listing(left, len(left)))
    if lost := [name for name in saved if name.startswith("actor.") and name not in state]:
        logger.warning(
            "This actor has no place for %s, so it won't play as that one did. To keep all of it, "
            "use that run's `network_settings`.",
            ", ".join(lost),
        )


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


def _shaped_like(learner: Learner, saved: Mapping[str, Any]) -> dict[str, Any]:
    """The learner's state. One that grows parts, as MADDPG does, first regrows those saved."""
    if isinstance(learner, nn.Module) and "_extra_state" in saved.keys() & learner.state_dict():
        learner.set_extra_state(saved["_extra_state"])
    return dict(learner.state_dict())


def _listing(misfits: Mapping[str, str], most: int) -> str:
    lines = [f"{name}: {why}" for name, why in misfits.items()]
    return "\n".join(lines[:most] + [f"and {len(lines) - most} more"] * (len(lines) > most))


def _misfits(state: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, str]:
    def shape(value: Any) -> list[int]:
        return list(getattr(value, "shape", ()))

    misfits = {}
    for name in {**state, **saved}:
        if name not in saved or name not in state:
            misfits[name] = "only in the checkpoint" if name in saved else "not in the checkpoint"
        elif shape(state[name]) != shape(saved[name]):
            misfits[name] = f"{shape(state[name])} here, {shape(saved[name])} in the checkpoint"
    return misfits
