"""Its networks' tensors under the names of ours. The layers differ only in where they split."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from trainers.networks.distributions import CLIP

Tensors: TypeAlias = dict[str, Tensor]

_ATTENTION = {"fc_q": "query", "fc_k": "key", "fc_v": "value", "fc_out": "output"}


def under(tensors: Mapping[str, Tensor], prefix: str) -> Tensors:
    """Those of one module, by their names within it."""
    start = f"{prefix}."
    return {name[len(start) :]: it for name, it in tensors.items() if name.startswith(start)}


def within(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def numbered(tensors: Mapping[str, Tensor], prefix: str) -> dict[int, Tensors]:
    """The members of a list of modules that have any tensors, by their place in it."""
    places = {int(name.partition(".")[0]) for name in under(tensors, prefix)}
    return {place: under(tensors, f"{prefix}.{place}") for place in sorted(places)}


def actor(policy: Tensors) -> Tensors:
    ours = within("body", body(under(policy, "network_body")))
    gaussian = under(policy, "action_model._continuous_distribution")
    ours |= within("mean_head", under(gaussian, "mu"))
    ours |= within("log_std_head", under(gaussian, "log_sigma"))
    if "log_sigma" in gaussian:
        ours["log_std"] = gaussian["log_sigma"].flatten()
    return ours | within("logits_head", _joined(list(branches(policy).values())))


def branches(policy: Tensors) -> dict[int, Tensors]:
    return numbered(policy, "action_model._discrete_distribution.branches")


def critic(theirs: Tensors, signals: Sequence[str]) -> Tensors:
    """PPO's."""
    ours = within("body", body(under(theirs, "network_body")))
    return ours | within("head", value_head(theirs, signals))


def group_critic(theirs: Tensors, signals: Sequence[str], continuous_size: int) -> Tensors:
    """POCA's, without memory."""
    trunk = under(theirs, "network_body")
    ours = within("encoder", encoder(under(trunk, "observation_encoder")))
    ours |= within("attention", _attention(under(trunk, "self_attn")))
    ours |= within("hidden", _layers(numbered(trunk, "linear_encoder.seq_layers")))
    for name, its in ("seeing", "obs_encoder"), ("acting", "obs_action_encoder"):
        ours |= within(name, under(trunk, f"{its}.self_ent_encoder.seq_layers.0"))
    # It saw continuous actions before they were scaled for the game.
    start, scale = ours["seeing.weight"].shape[1], torch.ones(ours["acting.weight"].shape[1])
    scale[start : start + continuous_size] = CLIP
    ours["acting.weight"] = ours["acting.weight"] * scale

    head = value_head(theirs, signals)
    if "_current_max_agents" in trunk:
        # For n members it read 2n / most - 1, where ours reads log n. They meet at 1 and at most.
        most, weight = float(trunk["_current_max_agents"]), head["weight"]
        slope = (2 - 2 / most) / math.log(most) if most > 1 else 0.0
        head["bias"] = head["bias"] + weight[:, -1] * (2 / most - 1)
        head["weight"] = torch.cat([weight[:, :-1], weight[:, -1:] * slope], dim=1)
    elif head["weight"].shape[1] == len(ours["seeing.bias"]):  # an early one, which read no size
        head["weight"] = torch.nn.functional.pad(head["weight"], (0, 1))
    return ours | within("head", head)


def q_networks(theirs: Tensors, signals: Sequence[str]) -> Tensors:
    """SAC's two, if they read vectors alone. Otherwise each has encoders or memory of its own,
    where ours share them, and there is nothing to take."""
    twins = [critic(under(theirs, f"q{number}_network"), signals) for number in (1, 2)]
    plain = r"head\..*|body\.hidden\..*|body\.encoder\.sensor_\d+\.(mean|scale|_extra_state)"
    if not all(re.fullmatch(plain, name) for name in twins[0]):
        return {}
    ours = within("trunk", under(twins[0], "body.encoder"))
    layers = [[*numbered(it, "body.hidden.layers").values(), under(it, "head")] for it in twins]
    for index, pair in enumerate(zip(*layers, strict=True)):
        ours[f"heads.weight_{index}"] = torch.stack([each["weight"].T for each in pair])
        ours[f"heads.bias_{index}"] = torch.stack([each["bias"][None] for each in pair])
    return ours


def value_head(theirs: Tensors, signals: Sequence[str]) -> Tensors:
    """One layer for all `signals`. A signal that it never had starts at a value of 0."""
    heads = under(theirs, "value_heads.value_heads")
    blank = {name.partition(".")[2]: torch.zeros_like(it) for name, it in heads.items()}
    return _joined([under(heads, name) or blank for name in signals])


def body(theirs: Tensors) -> Tensors:
    ours = within("encoder", encoder(under(theirs, "observation_encoder") or theirs))
    layers = numbered(theirs, "linear_encoder.seq_layers")  # until 0.26
    for name in "seq_layers", "layers":
        layers |= numbered(theirs, f"_body_endoder.{name}")
    if "hypernet.0.weight" in layers[max(layers)]:
        hyper = layers.pop(max(layers))
        *hidden, (_, generator) = numbered(hyper, "hypernet").items()
        ours |= within("goal_layer.hidden", _layers(dict(hidden)))
        ours |= within("goal_layer.generator", generator) | {"goal_layer.bias": hyper["bias"]}
    return ours | within("hidden", _layers(layers)) | within("recurrence", under(theirs, "lstm"))


def encoder(theirs: Tensors) -> Tensors:
    own = under(theirs, "x_self_encoder.seq_layers.0")
    ours = within("entities.own_layer", own)
    ours |= within("entities.attention", _attention(under(theirs, "rsa")))
    sets = []
    for index, sensor in numbered(theirs, "processors").items():
        if layer := under(sensor, "self_ent_encoder.seq_layers.0"):
            sets.append(layer)
        elif statistics := under(sensor, "normalizer"):
            ours |= within(f"sensor_{index}", _normalizer(statistics))
        else:
            ours |= within(f"sensor_{index}", _image_encoder(sensor))
    width = len(own["bias"]) if own else 0  # each entity is joined to the agent, which comes first
    for index, layer in enumerate(sets):
        part = {"weight": layer["weight"][:, width:], "bias": layer["bias"]}
        ours |= within(f"entities.entity_layers.{index}", part)
        if own:
            ours[f"entities.context_layers.{index}.weight"] = layer["weight"][:, :width]
    return ours


def _normalizer(theirs: Tensors) -> Tensors:
    """Its `running_variance` is the sum of squared deviations."""
    mean, squares = theirs["running_mean"].double(), theirs["running_variance"].double()
    count = theirs["normalization_steps"].double().reshape(1)
    state = {"mean": mean.float(), "scale": (count / squares).sqrt().float()}
    return state | {"_extra_state": torch.cat([mean, squares, count])} if len(mean) else {}


def _image_encoder(theirs: Tensors) -> Tensors:
    ours = under(theirs, "conv_layers")
    for name, tensor in under(theirs, "sequential").items():  # resnet
        ours[name.replace("layers.1", "first").replace("layers.3", "second")] = tensor
    # An activation and a flattening lie between the last of those and the dense layer.
    place = max((int(name.partition(".")[0]) + 3 for name in ours), default=1)
    return ours | within(str(place), under(theirs, "dense.0") or under(theirs, "dense"))


def _attention(theirs: Tensors) -> Tensors:
    layers = (within(ours, under(theirs, its)) for its, ours in _ATTENTION.items())
    return {name: tensor for layer in layers for name, tensor in layer.items()}


def _layers(layers: Mapping[int, Tensors]) -> Tensors:
    """Without the places that its activations take up."""
    each = enumerate(layers.values())
    return {f"layers.{n}.{name}": tensor for n, layer in each for name, tensor in layer.items()}


def _joined(layers: Sequence[Tensors]) -> Tensors:
    """Layers that read the same input, as one."""
    if not layers:
        return {}
    return {name: torch.cat([it[name] for it in layers]) for name in layers[0]}
