"""Plays an ONNX model as Unity would, with onnxruntime and without torch."""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper

from bridge.errors import InputError, PolicyError
from bridge.specs import BehaviorSpec
from bridge.steps import Actions, Array, Policy, Steps, scaled
from trainers.export.loader_checks import check_model, describe_model
from trainers.export.model_file import find_all, parse_model
from trainers.export.sessions import open_session

_LEGACY_INPUTS = {"epsilon", "prev_action", "sequence_length"}


class OnnxPolicy(Policy):
    """A model of version 3, ours or ML-Agents'. The same seed gives the same actions."""

    def __init__(
        self,
        model: bytes,
        spec: BehaviorSpec,
        deterministic: bool = False,
        seed: int | np.random.Generator = 0,
    ) -> None:
        self._arguments = model, spec, deterministic, seed
        facts = describe_model(model)
        old = _LEGACY_INPUTS & facts["inputs"].keys()
        if facts["version"] == 2 or old:
            raise InputError(
                "The model is in a format from before ML-Agents' Unity package 2.0, which can't "
                "be played here. Export it again with a newer trainer."
            )
        if problems := check_model(model, spec, deterministic=deterministic):
            lines = "".join(f"\n  {problem}" for problem in problems)
            raise InputError(
                f"The model can't play behavior {spec.name!r}:{lines}\n"
                "Use a model that was trained on this behavior, or export it again."
            )
        self.spec = spec
        self.memory_size = facts["memory_size"]
        self._inputs = set(facts["inputs"])
        mode = "deterministic_" if deterministic else ""
        self._outputs = {  # by field of Actions: its name in the model, its width and its dtype
            "continuous": (f"{mode}continuous_actions", spec.continuous_size, np.float32),
            "discrete": (f"{mode}discrete_actions", len(spec.discrete_branches), np.int32),
            "memory": ("recurrent_out", self.memory_size, np.float32),
        }
        self._outputs = {field: output for field, output in self._outputs.items() if output[1]}
        self._session = _open_session(_seeded(parse_model(model), seed))

    def act(self, steps: Steps) -> Actions:
        count, outputs = len(steps), self._outputs
        names = [name for name, _, _ in outputs.values()]
        try:
            results = self._session.run(names, self._feed(steps)) if count else [[]] * len(names)
            columns: dict[str, Any] = {
                field: np.asarray(result, dtype).reshape(count, width)
                for (field, (_, width, dtype)), result in zip(outputs.items(), results, strict=True)
            }
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise PolicyError(f"The model failed on {count} decisions: {error}") from error
        return Actions(**columns)

    def _feed(self, steps: Steps) -> dict[str, Array]:
        feed = {f"obs_{index}": scaled(rows) for index, rows in enumerate(steps.observations)}
        if "action_masks" in self._inputs:
            feed["action_masks"] = steps.action_mask.astype(np.float32)
        if self.memory_size:
            fresh = np.zeros((len(steps), self.memory_size), np.float32)
            feed["recurrent_in"] = (fresh if steps.memory is None else steps.memory)[:, None]
        return feed

    def __reduce__(self) -> tuple[Any, ...]:
        *rest, seed = self._arguments  # as a generator, a cluster gives each copy its own
        return type(self), (*rest, np.random.default_rng(seed))


def _seeded(proto: ModelProto, seed: int | np.random.Generator) -> ModelProto:
    rng = np.random.default_rng(seed)
    for node in find_all(proto, NodeProto):
        if node.op_type.startswith(("Random", "Multinomial", "Bernoulli")):
            kept = [attribute for attribute in node.attribute if attribute.name != "seed"]
            # The attribute is a float32, which holds whole numbers up to 2**24.
            kept.append(helper.make_attribute("seed", float(rng.integers(1, 2**24))))
            del node.attribute[:]
            node.attribute.extend(kept)
    return proto


def _open_session(proto: ModelProto) -> Any:
    try:
        return open_session(proto.SerializeToString())
    except Exception as error:
        raise InputError(f"The model is damaged: {error}\nExport or copy it again.") from error
