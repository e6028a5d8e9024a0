"""Weights for a behavior whose sensors or actions have changed, which act as the old ones did.

A new input starts at zero weight, a new continuous action at 0, and a new choice as a rare one.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from bridge.moments import Moments
from bridge.specs import BehaviorSpec, SensorSpec, branch_slices
from bridge.steps import Array, scaled
from trainers.networks.actor import Actor
from trainers.networks.body import Body
from trainers.networks.encoders.encoder import Encoder, split_sensors
from trainers.networks.encoders.grid import GridEncoder
from trainers.networks.encoders.vector import Normalizer, pack_moments, unpack_moments
from trainers.networks.layouts import Part, Remap
from trainers.networks.matching import pair_in_order, pair_sensors, sources

NEW_CHOICES = 0.02  # the most probability that a branch's new choices start with, together


class Growth:
    """From the `old` spec of a behavior to its `new` one.

    A network that has no use for `goals` doesn't show which they were, if it is ML-Agents'.
    The old actor's `weights` and some new `observations` show where a vector's old values now lie.
    """

    def __init__(
        self,
        old: BehaviorSpec,
        new: BehaviorSpec,
        goals: bool = True,
        weights: Mapping[str, Any] | None = None,
        observations: Sequence[Array] = (),
    ) -> None:
        self.old, self.new = old, new
        self._old_fixed, self._old_sets = split_sensors(old.sensors)
        self._new_fixed, self._new_sets = split_sensors(new.sensors)
        both = [[replace(it, goal=it.goal and goals) for it in spec.sensors] for spec in (old, new)]
        self.pairs = pair_sensors(*both)
        self.is_needed = bool(new.differences(old)) or any(
            self.pairs.get(n) != n or it.goal != both[0][n].goal for n, it in enumerate(both[1])
        )
        old_goals = [(n, it.shape) for n, it in enumerate(old.sensors) if it.goal]
        new_goals = [(self.pairs.get(n), it.shape) for n, it in enumerate(new.sensors) if it.goal]
        self._goals_differ = old_goals != new_goals
        self.sensors: dict[int, Remap] = {}
        self.guessed: list[int] = []  # the sensors whose layouts the data don't bear out
        for index, was in self.pairs.items():
            seen, saved = None, (weights or {}).get(f"body.encoder.sensor_{was}._extra_state")
            is_vector = len(new.sensors[index].shape) == 1
            if is_vector and saved is not None and observations and len(observations[index]):
                seen = unpack_moments(saved), Moments.of(scaled(observations[index]))
            places, is_sure = sources(old.sensors[was], new.sensors[index], seen)
            shape = old.sensors[was].shape  # of entities, it is the features that are laid out
            self.sensors[index] = Remap(shape[1] if len(shape) == 2 else shape[0], places)
            if not is_sure:
                self.guessed.append(index)
        self.continuous = Remap.appended(old.continuous_size, new.continuous_size)
        before, now = old.discrete_branches, new.discrete_branches
        found = pair_in_order(before, now, lambda a, b: (a != b) + (b < a))
        self.branches = {index: was for was, index in found}
        sizes, keys = dict(enumerate(before)), [self.branches.get(n, -1) for n in range(len(now))]
        parts = [(was, Remap.appended(sizes.get(was, 0), now[n])) for n, was in enumerate(keys)]
        self.choices = Remap.joined(sizes, parts)

    def adapt(self, learner: nn.Module, saved: Mapping[str, Any]) -> dict[str, Any]:
        """`saved`, with as many tensors as can be in the shapes that the learner has."""
        weights, state, encodings = dict(saved), learner.state_dict(), {}
        modules = [(f"{name}.", module) for name, module in learner.named_modules()]
        for prefix, module in modules:
            if isinstance(module, Encoder) and module.sensors == self.new.sensors:
                encodings[module] = self._adapt_encoder(module, Part(weights, state, prefix))
        starts = list(encodings.values())
        for prefix, module in modules:
            if isinstance(module, Body) and module.encoder in encodings:
                part = Part(weights, state, prefix)
                starts.append(inputs := _with_traces(module, encodings[module.encoder], part))
                part.lay_out("hidden.layers.0.weight", inputs, 1)
                has_moved = inputs.places != [*range(inputs.size)]
                if self._goals_differ or (has_moved and not module.hidden.layers):
                    part.pop("goal_layer.")  # it reads what has changed, and starts afresh
            elif isinstance(module, Actor) and module.spec == self.new:
                self._adapt_heads(Part(weights, state, prefix))
        for name, tensor in weights.items():
            if name in state and torch.is_tensor(tensor) and not name.startswith("actor."):
                weights[name] = self._adapt_by_size(tensor, state[name], starts)
        return weights

    def _adapt_encoder(self, encoder: Encoder, part: Part) -> Remap:
        """Returns the layout of its output."""
        old_stages = {was: part.pop(f"sensor_{was}.") for was in range(len(self.old.sensors))}
        for index, was in self.pairs.items():
            part.put(f"sensor_{index}.", old_stages[was])
            self._adapt_stage(encoder.stages.get(index), index, part.at(f"sensor_{index}."))
        if encoder.custom is not None:
            return Remap.appended(encoder.output_size, encoder.output_size)

        def width(stage: Mapping[str, Any], sensor: SensorSpec) -> int:
            """Of an image's encoding: by a grid's means, or by the last bias of its network."""
            if sensor.is_image and stage:
                return len(stage.get("mean", [*stage.values()][-1]))
            return math.prod(sensor.shape)

        olds, news = self._old_fixed, self._new_fixed
        sizes = {was: width(old_stages[was], sensor) for was, sensor in olds.items()}
        parts = []
        for index, sensor in news.items():
            stage = encoder.stages[index].state_dict() if sensor.is_image else {}
            now, was = width(stage, sensor), self.pairs.get(index, -1)
            whole = Remap.appended(now if sizes.get(was) == now else 0, now)
            by_value = self._layout_of_values(index, encoder.stages.get(index))
            parts.append((was, by_value if by_value and by_value.size == sizes[was] else whole))
        fixed = Remap.joined(sizes, parts)
        pooled = self._adapt_entities(fixed, part.at("entities."))
        copies = 3 if encoder.frequency else 1  # the values, and any sines and cosines
        entities = Remap.appended(pooled, encoder.output_size // copies - len(fixed.places))
        return reduce(Remap.then, [fixed.then(entities)] * copies)

    def _layout_of_values(self, index: int, stage: nn.Module | None) -> Remap | None:
        """Of a sensor whose values reach the hidden layers one by one: a vector or a grid."""
        if index not in self.pairs:
            return None
        old, new = self.old.sensors[self.pairs[index]], self.new.sensors[index]
        if isinstance(stage, GridEncoder) and old.shape[1:] == new.shape[1:]:
            return reduce(Remap.then, [self.sensors[index].each(it.size) for it in stage.levels])
        return self.sensors[index] if len(new.shape) == 1 else None

    def _adapt_stage(self, stage: nn.Module | None, index: int, part: Part) -> None:
        layout, sensor = self.sensors[index], self.new.sensors[index]
        by_value, state = self._layout_of_values(index, stage), part.get("_extra_state")
        if isinstance(stage, Normalizer) and by_value and state is not None:
            old = unpack_moments(state)
            mean = by_value.apply(torch.from_numpy(old.mean), 0).numpy()
            squares = by_value.apply(torch.from_numpy(old.squares), 0, fill=old.count).numpy()
            part.put("", {"_extra_state": pack_moments(Moments(old.count, mean, squares))})
            part.lay_out("mean", by_value, 0)
            part.lay_out("scale", by_value, 0, fill=1.0)
        elif sensor.is_image:
            part.lay_out("0.weight", layout, 1)
            part.lay_out("1.weight", layout.each(math.prod(sensor.shape[1:])), 1)  # no convolution

    def _adapt_entities(self, fixed: Remap, part: Part) -> int:
        """Returns the width of their old encoding."""
        olds, news = self._old_sets, self._new_sets
        for kind in "entity_layers", "context_layers":
            layers = {was: part.pop(f"{kind}.{n}.") for n, was in enumerate(olds)}
            for n, index in enumerate(news):
                part.put(f"{kind}.{n}.", layers.get(self.pairs.get(index, -1), {}))
        for n, index in enumerate(news):
            if index in self.pairs:
                part.lay_out(f"entity_layers.{n}.weight", self.sensors[index], 1)
        part.lay_out("own_layer.weight", fixed, 1)
        return len(part.get("attention.output.bias", part.get("out.bias", ())))

    def _adapt_heads(self, part: Part) -> None:
        for name in "mean_head.weight", "mean_head.bias":
            part.lay_out(name, self.continuous, 0)
        for name in "log_std", "log_std_head.weight", "log_std_head.bias":
            if (old := part.get(name)) is not None:
                part.lay_out(name, self.continuous, 0, fill=old.mean(dim=0))
        if not self.continuous.size:
            part.zero("mean_head.weight")
        if not self.choices.size:
            part.zero("logits_head.weight", "logits_head.bias")
        part.lay_out("logits_head.weight", self.choices, 0)
        part.lay_out("logits_head.bias", self.choices, 0)
        weight, bias = part.get("logits_head.weight"), part.get("logits_head.bias")
        if weight is None or bias is None or len(bias) != self.new.mask_size:
            return
        for branch in branch_slices(self.new):
            # The mean of the old logits is never above their log-sum-exp, less log n. A new branch
            # counts as having had its first choice, which by custom does nothing.
            old = max(sum(place is not None for place in self.choices.places[branch]), 1)
            first_new = branch.start + old
            kept, new = slice(branch.start, first_new), slice(first_new, branch.stop)
            if added := new.stop - new.start:
                weight[new] = weight[kept].mean(dim=0)
                bias[new] = bias[kept].mean() + math.log(NEW_CHOICES * old / added)

    def _adapt_by_size(self, old: Tensor, fresh: Tensor, encodings: Sequence[Remap]) -> Tensor:
        """For an algorithm's own layer, which may read an encoding and actions, or give actions."""
        axes = [n for n, (a, b) in enumerate(zip(old.shape, fresh.shape, strict=False)) if a != b]
        if old.ndim != fresh.ndim or len(axes) != 1:
            return old
        before, now = old.shape[axes[0]], fresh.shape[axes[0]]
        actions = self.continuous.then(self.choices)
        tails = Remap(0, []), self.continuous, self.choices, actions, actions.then(Remap(1, [0]))
        layouts = [start.then(tail) for start in encodings for tail in tails]
        for start, tail in product([Remap(0, []), *encodings], tails):  # with more between them
            between = max(before - start.size - tail.size, 0)  # such as a group's mates
            layouts.append(start.then(Remap.appended(between, between)).then(tail))
        fitting = (it for it in layouts if (it.size, len(it.places)) == (before, now))
        return layout.apply(old, axes[0]) if (layout := next(fitting, None)) else old

    def account(self) -> Iterator[str]:
        """What is kept and what is assumed, a line each."""
        for index, sensor in enumerate(self.new.sensors):
            name = f"sensor {index}, {sensor},"
            if (was := self.pairs.get(index)) is None:
                yield f"{name} is new"
            elif (old := self.old.sensors[was]).shape == sensor.shape:
                yield f"{name} keeps the weights of sensor {was}, {old.name!r}"
            elif old.is_image and old.shape[1:] != sensor.shape[1:]:
                yield f"{name} was {list(old.shape)}, so only its convolutions can be kept"
            else:
                kept = _ranges(self.sensors[index].places)
                yield f"{name} was sensor {was}, {list(old.shape)}, which we take to be at {kept}"
        for was in sorted(set(range(len(self.old.sensors))) - set(self.pairs.values())):
            yield f"the old sensor {was}, {self.old.sensors[was]}, is gone"
        if (size := self.old.continuous_size) != self.new.continuous_size:
            yield f"the {size} old continuous actions are taken to come first; new ones start at 0"
        for index, size in enumerate(self.new.discrete_branches):
            if (was := self.branches.get(index)) is None:
                yield f"branch {index} is new, and starts by nearly always choosing 0"
            elif (before := self.old.discrete_branches[was]) != size or was != index:
                yield f"branch {index} keeps the {before} choices of branch {was}; others are rare"

    def doubts(self) -> Iterator[str]:
        """A line for each sensor whose old values may lie elsewhere than we have put them."""
        for index in self.guessed:
            kept = _ranges(self.sensors[index].places)
            yield (
                f"The data don't show where the old values of sensor {index}, "
                f"{self.new.sensors[index]}, lie now. If they are at {kept}, in their old order, "
                "all is well. Otherwise the skill was lost."
            )


def has_traces(weights: Mapping[str, Any]) -> bool:
    """Of an actor's weights."""
    return "body.traces.change_scale" in weights


def _with_traces(body: Body, encoded: Remap, part: Part) -> Remap:
    """The layout of what a body's first layer reads. Traces may have come or gone."""
    had_traces = part.get("traces.change_scale") is not None
    part.lay_out("traces.change_scale", encoded, 0, fill=1.0)
    if not had_traces:
        part.zero("traces.change_scale", "traces.fitted_rows")  # replay's first rows set them
    trace = encoded if had_traces else Remap.appended(0, len(encoded.places))
    if body.traces is None:
        trace = Remap(trace.size, [])
    return encoded.then(trace).then(trace)


def _ranges(places: Sequence[int | None]) -> str:
    """Where there are old values, such as `0-7, 9-16`."""
    kept = [place is not None for place in (None, *places, None)]
    edges = [index for index in range(len(kept) - 1) if kept[index] != kept[index + 1]]
    return ", ".join(f"{a}-{b - 1}" for a, b in zip(edges[::2], edges[1::2], strict=True))
