"""Opens an ONNX model in onnxruntime, and plays it as Unity would, without torch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, NodeProto, helper

from bridge.errors import InputError, PolicyError
from bridge.specs import BehaviorSpec, branch_slices
from bridge.steps import Actions, Array, Policy, Steps, best_choices, scaled
from trainers.export.graph import CLIPS_OUTLIERS
from trainers.export.loader_checks import check_model, misfits, sensor_inputs
from trainers.export.model_file import ModelFile, find_all
from trainers.export.packages import RANDOM_OPERATORS

UNFED_INPUTS = {"prev_action", "sequence_length"}  # of a recurrent model from TensorFlow


def open_session(
    model: bytes, threads: int = 1, *, to_run: bool = True, shared: Mapping[str, Any] | None = None
) -> Any:
    """On the CPU, with no telemetry. Opening checks a model's types and shapes.

    It reads the `shared` initializers from those `OrtValue`s, which must outlive it.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # on players' cores
    options.log_severity_level = 4  # ML-Agents declares a wrong shape for recurrent_out
    for name, value in (shared or {}).items():
        options.add_initializer(name, value)
    if not to_run:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxPolicy(Policy):
    """A model of version 2 or 3, ours or ML-Agents'. The same seed gives the same actions."""

    def __init__(
        self,
        model: bytes,
        spec: BehaviorSpec,
        deterministic: bool = False,
        seed: int | np.random.Generator = 0,
    ) -> None:
        self._arguments = model, spec, deterministic, seed
        file = ModelFile(model)
        self._is_old = file.version == 2  # it has no deterministic outputs, and draws no choice
        mode = "deterministic_" if deterministic and not self._is_old else ""
        # It plays a game that has gained or lost reward parts since it was exported.
        own = replace(spec, reward_parts=file.reward_parts()) if misfits(file, spec) else spec
        problems = check_model(model, own, deterministic=bool(mode))
        unfed = sorted(UNFED_INPUTS & file.inputs.keys())
        if problems := problems + [f"Its input {name} is TensorFlow's." for name in unfed]:
            lines = "".join(f"\n  {problem}" for problem in problems)
            raise InputError(
                f"The model can't play behavior {spec.name!r}:{lines}\n"
                "Use a model that was trained on this behavior, or export it again."
            )
        self.spec, self._deterministic = spec, deterministic
        self.memory_size = file.memory_size or 0
        self.clips_outliers = any(each.key == CLIPS_OUTLIERS for each in file.proto.metadata_props)
        self._inputs, self._sensors = set(file.inputs), sensor_inputs(own.as_sent(), file.version)
        self._parts = own.reward_parts
        self._reordered, self._channels_last = file.barracuda_inputs(), file.channels_last
        # ML-Agents wrote the LSTM of version 2, and at first some inputs, for a single agent.
        fixed_batch = any(shape[:1] == [1] for shape in file.inputs.values())
        self._one_by_one = self._is_old and bool(self.memory_size or fixed_batch)
        choices = (spec.mask_size, "f") if self._is_old else (len(spec.discrete_branches), "i")
        outputs = {  # by field of Actions: its name in the model, its width and its dtype
            "continuous": (f"{mode}continuous_actions", spec.continuous_size, "f"),
            "discrete": (f"{mode}discrete_actions", *choices),
            "memory": ("recurrent_out", self.memory_size, "f"),
        }
        self._outputs = {
            field: (name if name in file.outputs else "action", width, dtype)
            for field, (name, width, dtype) in outputs.items()
            if width
        }
        self._rng = np.random.default_rng(seed)
        _fix_noise(file.proto, self._rng, silent=deterministic and self._is_old)
        try:
            self._session = open_session(file.proto.SerializeToString())
        except Exception as error:
            raise InputError(f"The model is damaged: {error}\nExport or copy it again.") from error

    def act(self, steps: Steps) -> Actions:
        count, outputs = len(steps), self._outputs
        names = [name for name, _, _ in outputs.values()]
        try:
            results = self._run(names, steps) if count else [np.empty(0)] * len(names)
            columns: dict[str, Any] = {
                field: np.asarray(result, dtype).reshape(count, width)
                for (field, (_, width, dtype)), result in zip(outputs.items(), results, strict=True)
            }
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise PolicyError(f"The model failed on {count} decisions: {error}") from error
        if self._is_old and "discrete" in columns:
            columns["discrete"] = self._choose(columns["discrete"], steps.action_mask)
        return Actions(**columns)

    def _run(self, names: list[str], steps: Steps) -> list[Array]:
        if self._one_by_one:
            rows = (steps[row : row + 1] for row in range(len(steps)))
            results = [self._session.run(names, self._feed(each)) for each in rows]
            return [np.stack(column) for column in zip(*results, strict=True)]
        return list(self._session.run(names, self._feed(steps)))

    def _choose(self, log_probs: Array, allowed: Array) -> Array:
        noise = 0 if self._deterministic else self._rng.gumbel(size=log_probs.shape)
        scores = np.where(allowed, log_probs + noise, -np.inf)
        return best_choices(scores, branch_slices(self.spec))

    def _feed(self, steps: Steps) -> dict[str, Array]:
        sensors = self._as_sent(steps) if self._parts else steps.observations
        feed = {name: self._sensor(name, sensors) for name in self._sensors}
        if "vector_observation" in self._inputs:
            feed.setdefault("vector_observation", np.zeros((len(steps), 0), np.float32))
        if "action_masks" in self._inputs:
            feed["action_masks"] = steps.action_mask.astype(np.float32)
        if "epsilon" in self._inputs:
            draw = np.zeros if self._deterministic else self._rng.standard_normal
            feed["epsilon"] = draw((len(steps), self.spec.continuous_size), np.float32)
        if self.memory_size:
            fresh = np.zeros((len(steps), self.memory_size), np.float32)
            feed["recurrent_in"] = (fresh if steps.memory is None else steps.memory)[:, None]
        return feed

    def _as_sent(self, steps: Steps) -> list[Array]:
        """With the reward parts among the observations. Only ML-Agents' models read those."""
        sensors, paid = list(steps.observations), steps.reward_parts
        if paid is None or self._parts != self.spec.reward_parts:
            paid = np.zeros((len(steps), len(self._parts)), np.float32)
        for index, column in sorted((it.index, at) for at, it in enumerate(self._parts)):
            if index >= 0:
                sensors.insert(index, paid[:, [column]])
        return sensors

    def _sensor(self, name: str, sensors: list[Array]) -> Array:
        parts = [scaled(sensors[index]) for index in self._sensors[name]]
        rows = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        if name in self._reordered:  # the reverse of what the graph does first
            count, entities, features = rows.shape
            return rows.reshape(count, features, entities).transpose(0, 2, 1)
        return rows.transpose(0, 2, 3, 1) if self._channels_last and rows.ndim == 4 else rows

    def __reduce__(self) -> tuple[Any, ...]:
        *rest, seed = self._arguments  # as a generator, a cluster gives each copy its own
        return type(self), (*rest, np.random.default_rng(seed))


def _fix_noise(proto: ModelProto, rng: np.random.Generator, silent: bool) -> None:
    """Seeds the graph's random nodes. If `silent`, its Gaussian noise becomes x - x."""
    for node in find_all(proto, NodeProto):
        if silent and node.op_type == "RandomNormalLike":
            node.op_type = "Sub"
            node.input.extend(node.input[:1])
            del node.attribute[:]
        elif node.op_type.startswith(RANDOM_OPERATORS):
            kept = [attribute for attribute in node.attribute if attribute.name != "seed"]
            # The attribute is a float32, which holds whole numbers up to 2**24.
            kept.append(helper.make_attribute("seed", float(rng.integers(1, 2**24))))
            del node.attribute[:]
            node.attribute.extend(kept)
