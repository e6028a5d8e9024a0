"""One of its .pt files, the same as a checkpoint of ours, and whether a model is that file's."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from bridge import BehaviorSpec, Findings, InputError
from trainers.config.network import MemorySettings
from trainers.export.loader_checks import misfits
from trainers.export.model_file import ModelFile
from trainers.mlagents import weights
from trainers.mlagents.runs import Status, is_our_model, latest_model
from trainers.mlagents.sensors import Sensors, UnknownSensors
from trainers.mlagents.weights import Tensors, under, within
from trainers.results.checkpoints import Checkpoint, load_file
from trainers.results.folder import LATEST

_KNOWN = re.compile(  # the modules of a policy, and its constants
    r"[^.]*|value_heads\..*|action_model\._(continuous|discrete)_distribution\..*|network_body\."
    r"(observation_encoder|processors|x_self_encoder|rsa|_body_endoder|linear_encoder|lstm)\..*"
)
_CRITIC, _Q = "Optimizer:critic", "Optimizer:q_network"
_MISSHAPEN = (LookupError, ValueError, TypeError, AttributeError, RuntimeError, ArithmeticError)


def open_checkpoint(path: Path) -> "Checkpoint | StockCheckpoint":
    data = load_file(path)
    policy = data.get("Policy") if isinstance(data, dict) else None
    theirs = isinstance(policy, dict) and policy
    return StockCheckpoint(path, data) if theirs else Checkpoint.of(data, path)


class StockCheckpoint:
    """It lacks a spec, so it becomes a `Checkpoint` only once something says what the sensors are.

    The network's settings are read from the weights, since the run's config may be gone.
    """

    def __init__(self, path: Path, data: Any) -> None:
        self.path, self._data = path, data
        self._home = path.resolve().parent
        numbered = re.fullmatch(r"(.+)-\d+", path.stem)
        stem = numbered[1] if numbered else path.stem
        self.name = self._home.name if path.name == LATEST else stem
        self.status = Status.read(self._home.parent)
        with self._understanding():
            self._read_policy(data["Policy"])
            self.step = int(next(iter(data.get("global_step", {"none": 0}).values())))
            groups = "network_body.self_attn.fc_q.weight" in data.get(_CRITIC, ())
            unknown = [name for name in data["Policy"] if not _KNOWN.fullmatch(name)]
            finite = all(each.isfinite().all() for each in self.actor_weights.values())
        if not finite:
            raise InputError(
                f"{path} has a NaN or an infinity in its policy. Go back to a numbered checkpoint."
            )
        if unknown:
            what = f"{path} is from a changed ML-Agents. Its {unknown[0].rpartition('.')[0]} is"
            Findings().warn("not-carried-over", f"{what} left out, so it may not act as it did.")
        squashed = _Q in data or "log_std_head.bias" in self.actor_weights
        self.trainer_type = "sac" if squashed else "poca" if groups else "ppo"

    def _read_policy(self, policy: Tensors) -> None:
        self.actor_weights = weights.actor(policy)
        self.continuous_size = len(self.actor_weights.get("mean_head.bias", ()))
        self.branches = tuple(len(each["bias"]) for each in weights.branches(policy).values())
        if not self.continuous_size and not self.branches:
            raise ValueError("it has no actions")
        self.model_version = int(policy.get("version_number", 3))
        # A plain vector has no tensors. It shows only in the list of modules that torch attaches.
        pattern = re.compile(r"network_body\.(?:\w+\.)?processors\.(\d{1,3})")
        found = map(pattern.fullmatch, getattr(policy, "_metadata", ()))
        count = max((int(each[1]) + 1 for each in found if each), default=None)
        processors = weights.numbered(policy, "network_body.observation_encoder.processors")
        processors = processors or weights.numbered(policy, "network_body.processors")
        self.sensors = Sensors(processors, count, under(self.actor_weights, "body"))
        self.network = self.sensors.network
        if (state := self.actor_weights.get("body.recurrence.lstm.weight_hh_l0")) is not None:
            memory = MemorySettings(memory_size=2 * state.shape[1])
            self.network = self.network.model_copy(update={"memory": memory})

    @property
    def unity_package(self) -> str:
        """One that goes with its release of mlagents, if that is known to be before Sentis."""
        return "2.0" if self.model_version == 2 or self.status.release.startswith("0.") else ""

    def spec(self, like: BehaviorSpec | None = None) -> BehaviorSpec:
        """That which it was trained on, as far as `like`, or else a model of its run, can tell.

        Raises UnknownSensors if that leaves any of it open.
        """
        like = like or self._spec_of_its_model()
        sensors = self.sensors.resolve(like.sensors if like else ())
        package = (like and like.unity_package) or self.unity_package
        return BehaviorSpec(self.name, sensors, self.continuous_size, self.branches, package)

    def misfits(self, spec: BehaviorSpec) -> list[str]:
        """What keeps it from playing that behavior, a line each, as `behavior vs checkpoint`."""
        try:
            own = self.spec(spec)
        except UnknownSensors:
            theirs = ", ".join(map(str, self.sensors.traces()))
            return [f"sensors: {', '.join(map(str, spec.sensors))} vs {theirs}"]
        return spec.differences(own) or self.sensors.wrong_images(own.sensors)

    def converted(self, spec: BehaviorSpec, signals: Sequence[str] = ("extrinsic",)) -> Checkpoint:
        """For a `spec` that it gave, and a critic of those reward `signals`."""
        network, has_goal = self.network, any(each.goal for each in spec.sensors)
        if has_goal and "body.goal_layer.bias" not in self.actor_weights:
            network = network.model_copy(update={"goal_conditioning_type": "none"})
        with self._understanding():
            adams = [each for each in self._data.values() if "param_groups" in each]
            steps = [int(it["step"]) for each in adams for it in each["state"].values()]
            learner = self._learner(signals)
        return Checkpoint(
            spec=spec,
            trainer_type=self.trainer_type,
            network=network.model_dump(mode="json"),
            kind="squashed" if self.trainer_type == "sac" else "clipped",
            step=self.step,
            updates=max(steps, default=0),
            learner=learner,
        )

    def _learner(self, signals: Sequence[str]) -> Tensors:
        modules = self._data
        policy, critic = modules["Policy"], modules.get(_CRITIC, {})
        ours = within("actor", weights.actor(policy))
        if _Q in modules:
            critics = weights.q_networks(modules[_Q], signals)
            return ours | within("critics", critics) | within("target.network", critics)
        if under(policy, "value_heads"):
            return ours | within("value_head", weights.value_head(policy, signals))
        if self.trainer_type == "ppo" and critic:
            return ours | within("critic", weights.critic(critic, signals))
        if critic and not self.network.memory:  # POCA's remembers the group, and ours the agent
            group = weights.group_critic(critic, signals, self.continuous_size)
            return ours | within("group_critic", group)
        return ours

    def _spec_of_its_model(self) -> BehaviorSpec | None:
        home = self._home.parent / self.name
        for path in self.path.with_suffix(".onnx"), latest_model(home), *home.glob("*-*.onnx"):
            with suppress(InputError, OSError, TypeError):  # there is none, or its export broke off
                model = ModelFile(path.read_bytes())
                like = model.spec(self.name)
                own = self.spec(like)
                if not misfits(model, own) and not self.sensors.wrong_images(own.sensors):
                    return like
        return None

    @contextmanager
    def _understanding(self) -> Iterator[None]:
        try:
            yield
        except (*_MISSHAPEN, AssertionError) as error:
            raise InputError(
                f"{self.path} has a `Policy`, but not one of a network that mlagents 0.25 to 1.1 "
                "builds. If a plugin or a changed copy of it wrote this, use its .onnx model."
            ) from error


def model_flaw(path: Path, checkpoint: Path) -> str | None:
    """Why the checkpoint should be used instead of the model at `path`, which parses as ONNX.

    Only their contents can tell. `--force` leaves the files of the run before, whose numbers may be
    higher, and a run that is killed leaves the model of the last one that ended well.
    """
    if is_our_model(path):
        return None
    try:
        theirs = StockCheckpoint(checkpoint, load_file(checkpoint))
    except InputError:
        return None  # the model is all that there is
    # Every update changes the biases of the action heads, and torch exports them unchanged.
    model, heads = path.read_bytes(), theirs.actor_weights
    biases = [heads["mean_head.bias"]] if theirs.continuous_size else []
    if theirs.branches:
        biases += torch.split(heads["logits_head.bias"], list(theirs.branches))
    if not all(bias.numpy().tobytes() in model for bias in biases):
        return f"{path} has other weights than the checkpoint: it is from an earlier step or run."
    # ML-Agents stores a model's sizes as weights, so they are loaded along with the others.
    file, memory = ModelFile(model), theirs.network.memory
    branches = list(theirs.branches), [sum(theirs.branches)]  # version 2 gives only their sum
    is_right = {
        "memory_size": file.memory_size == (memory.memory_size if memory else 0),
        "number of continuous actions": file.continuous_size == theirs.continuous_size,
        "size of the discrete branches": file.discrete_branches in branches,
    }
    if wrong := [name for name, right in is_right.items() if not right]:
        return (
            f"ML-Agents wrote a wrong {wrong[0]} into {path}. After --initialize-from, it keeps "
            "that of the earlier run."
        )
    return None
