"""What crosses the network: each actor's orders go out, and deliveries come back."""

import io
import pickle
import sys
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from bridge.collector import Harvest
from bridge.errors import PlaybridgeError, PolicyError
from bridge.experience.intake import Intake, QueueLimits
from bridge.findings import Finding
from bridge.link.settings import PlayerSettings
from bridge.players import Sampler
from bridge.specs import BehaviorSpec
from bridge.steps import Array, Policy
from trainers.config.imports import import_object


class Remote(Protocol):
    """A `Worker` somewhere. Its calls run one at a time, in order, and fail once it is lost."""

    def call(self, orders: bytes) -> Future[bytes]: ...

    def kill(self) -> None: ...


class Launch(NamedTuple):
    """An actor's first orders."""

    players: PlayerSettings
    limits: QueueLimits
    origin: int  # no two actors of a run share it, even if one replaces the other
    directory: str  # the learner's, where relative paths start if the node has it too
    version: str  # of playbridge


class Assignment(NamedTuple):
    spec: BehaviorSpec
    policy: int  # its key in `Orders.policies`
    intake: Intake | None


class Weights(NamedTuple):
    """All that changes in a policy as it learns."""

    arrays: dict[str, Array]
    attributes: dict[str, float]  # its public numbers and flags, such as `version`


@dataclass
class Orders:
    """How the learner wants the games played now, and for how long. See `ActorSlot.tailor`."""

    launch: Launch | None = None
    assignments: dict[tuple[str, int], Assignment] = field(default_factory=dict)  # by name and team
    policies: dict[int, bytes | Weights | None] = field(default_factory=dict)  # see `policy_update`
    parameters: dict[str, float | Sampler] = field(default_factory=dict)
    resets: int = 0  # in the whole run
    quota: dict[str, int] = field(default_factory=dict)  # decisions, by behavior
    most_bytes: int = 0  # of experience, at which it stops playing
    finish: bool = False


class Delivery(NamedTuple):
    outcome: Harvest | PlaybridgeError
    node: str
    pid: int
    log: list[tuple[int, str]]  # level and text
    findings: list[tuple[Finding, str]]  # as `Findings.add` takes them


def policy_update(policy: Any, sent_version: int | None) -> bytes | Weights | None:
    """What an actor needs to have `policy` as it is now: all of it, its weights, or nothing."""
    if sent_version == policy.version:
        return None
    if sent_version is None or not hasattr(policy, "weights"):
        return pack_policy(policy)
    attributes = {
        name: value
        for name, value in vars(policy).items()
        if isinstance(value, int | float) and not name.startswith("_")
    }
    return Weights(policy.weights(), attributes)


def pack_policy(policy: Policy) -> bytes:
    """A pickle without the random generators, so that every actor can have noise of its own."""
    file = io.BytesIO()
    try:
        on_cpu = policy.snapshot() if hasattr(policy, "snapshot") else policy
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(on_cpu)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise PolicyError(
            f"A {type(policy).__name__} can't be sent to the actors: {error}\n"
            "A policy and its network must be fit for pickle: no lambdas, local classes or files."
        ) from error
    return file.getvalue()


def unpack_policy(data: bytes, rng: np.random.Generator) -> Policy:
    """The policy, with a child of `rng` in place of each generator."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, pid: Any) -> np.random.Generator:
            return rng.spawn(1)[0]

    policy: Policy = Unpickler(io.BytesIO(data)).load()
    return policy


class _Pickler(pickle.Pickler):
    def persistent_id(self, obj: Any) -> str | None:
        return "generator" if isinstance(obj, np.random.Generator) else None

    def reducer_override(self, obj: Any) -> Any:
        """A module that a config names as `file.py` can only be found again by its path."""
        if callable(obj) and hasattr(obj, "__qualname__"):
            module = getattr(obj, "__module__", None) or ""
            if module.startswith("playbridge_user_") and "<" not in obj.__qualname__:
                return import_object, (f"{sys.modules[module].__file__}:{obj.__qualname__}",)
        return NotImplemented
