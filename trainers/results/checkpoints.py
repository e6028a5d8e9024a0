"""The checkpoint format."""

import io
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bridge import BehaviorSpec, InputError
from bridge.experience.ranges import UsualRanges
from bridge.files import refuse_lfs_pointer, refuse_newer_format
from trainers.config import NetworkSettings
from trainers.config.trainer_types import TRAINER_TYPES
from trainers.networks.actor import Actor
from trainers.networks.distributions import Kind
from trainers.optim import NamedMoments
from trainers.results.migrations import VERSION, upgrade

_LEAVES = type(None), bool, int, float, str


@dataclass
class Checkpoint:
    """One behavior at one moment. On disk it is tensors and plain data, so loading runs no code.

    A new field needs a default that is right for the files without it, or a step in `migrations`.
    """

    spec: BehaviorSpec
    trainer_type: str
    network: dict[str, Any] = field(default_factory=dict)  # the actor's `NetworkSettings`
    kind: Kind | None = None  # the actor's; None for a behavior that has no learner
    saved_at: float = 0.0
    step: int = 0
    updates: int = 0
    settling: dict[str, Any] | None = None  # of its `Progress`
    progress_start: int = 0  # likewise
    chosen: dict[str, Any] | None = None  # the settings that the run gave it
    starts_from: str | None = None  # the path of the weights that its first learner is to take
    learnt_offline: bool = False
    ships_best: bool = False  # the run's model is its best checkpoint's, which won an exam
    learner: dict[str, Any] = field(default_factory=dict)  # its state, but for Adam's moments
    ranges: UsualRanges | None = None  # of its observations, by which training clipped outliers
    moments: NamedMoments = field(default_factory=dict)
    anchor: dict[str, Any] = field(default_factory=dict)  # the actor that it is held near
    random: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)  # its numbered checkpoints
    parts: dict[str, Any] = field(default_factory=dict)  # each callback's state

    def to_bytes(self) -> bytes:
        data = {each.name: getattr(self, each.name) for each in fields(self)}
        data |= {"spec": self.spec.to_dict(), "playbridge_checkpoint": VERSION}
        data["ranges"] = self.ranges.to_dict() if self.ranges else None
        buffer = io.BytesIO()
        torch.save(_plain(data, self.spec.name), buffer)
        return buffer.getvalue()

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        return cls.of(load_file(path), path)

    @classmethod
    def of(cls, data: Any, path: Path) -> "Checkpoint":
        """From what `load_file` gave."""
        version = data.pop("playbridge_checkpoint", None) if isinstance(data, dict) else None
        if not isinstance(version, int) or version < 1:
            empty = isinstance(data, dict) and not data
            raise InputError(
                f"{path} isn't a playbridge checkpoint, nor one of ML-Agents: it "
                f"{'is empty' if empty else 'holds no policy'}. Try a numbered one from its folder."
            )
        refuse_newer_format(path, version, VERSION)
        try:
            upgrade(data, version)
            if data.get("ranges") is not None:
                data["ranges"] = UsualRanges.from_dict(data["ranges"])
            return cls(**{**data, "spec": BehaviorSpec.from_dict(data["spec"])})
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error}.") from error

    def refuse_if_ruined(self, source: Path | str, prefix: str = "") -> None:
        """For a NaN or an infinity in the tensors whose names begin with `prefix`."""
        # A user's own code may keep infinities on purpose, such as an attention mask of -inf.
        own_code = self.network.get("custom_network") or self.trainer_type not in TRAINER_TYPES
        for name, value in self.learner.items():
            if not (name.startswith(prefix) and torch.is_tensor(value)):
                continue
            is_weight = name.endswith(("weight", "bias"))
            if value.isnan().any() or (value.isinf().any() and (is_weight or not own_code)):
                raise InputError(
                    f"{source} has a NaN or an infinity in {name}. Go back to a numbered "
                    "checkpoint."
                )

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
        self.refuse_if_ruined(f"The checkpoint of {self.spec.name!r}", "actor.")
        actor = Actor(self.spec, network, self.kind)
        weights = self.actor_weights()
        if misfits := misfits_of(actor.state_dict(), weights):
            heading = f"The network of {self.spec.name!r} has changed since this checkpoint:"
            raise InputError(f"{heading}\n{listing(misfits, 4)}")
        actor.load_state_dict(weights)
        actor.ranges = self.ranges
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


def refuse_misfits(misfits: Mapping[str, str], path: Path) -> None:
    """For resuming, which needs the very network that was saved."""
    if misfits:
        raise InputError(
            f"The config's network doesn't fit {path}:\n{listing(misfits, 4)}\nRestore the run's "
            "settings (see its configuration.yaml), or start a new run with --initialize-from."
        )


def listing(misfits: Mapping[str, str], most: int) -> str:
    lines = [f"{name}: {why}" for name, why in misfits.items()]
    if len(lines) > most:
        lines[most:] = [f"and {len(lines) - most} more"]
    return "\n".join(lines)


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
