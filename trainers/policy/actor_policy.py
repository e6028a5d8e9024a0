"""Acting with an actor: one forward pass, then sampling in numpy."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np
from torch import nn

from bridge.specs import branch_slices
from bridge.steps import Actions, Array, Policy, Steps
from trainers.accel.acting import FastActor
from trainers.networks import Actor, Body, as_tensor
from trainers.networks.actor import Heads, torch_heads
from trainers.networks.distributions import CLIP, HALF_LOG_2PI, MASKED


class ActorPolicy(Policy):
    """Acts on an actor's live weights, with noise from its own generator.

    A clipped actor leaves the extras `raw_action` [N, n] and `log_prob` [N, n + branches].
    A recurrent `critic` is advanced too, and its memory follows the actor's, so that the queues
    keep each agent's critic state. To explore in another way, override `choose`.
    """

    def __init__(
        self, actor: Actor, seed: int = 0, deterministic: bool = False, critic: Body | None = None
    ) -> None:
        self.actor = actor
        self.critic = critic if critic is not None and critic.memory_size else None
        self.deterministic = deterministic
        self.rng = np.random.default_rng(seed)
        self.version = 0
        self.memory_size = actor.memory_size + (critic.memory_size if critic is not None else 0)
        self.branches = branch_slices(actor.spec)  # in the logits
        self.plain_torch = False  # whether it keeps to torch, as `--plain-torch` has it
        # Off for a learner's policy: in training, the queues clip by ranges that are newer.
        self.clips_outliers = actor.ranges is not None
        self.continuous_noise = self.draws_choices = True  # see `play_as_exported`
        self.explores_together = False  # see `WarmUpPolicy`
        self._fast = FastActor(actor, self.critic)

    @property
    def plays_as_exported(self) -> bool:
        network, is_continuous = self.actor.settings, self.actor.spec.continuous_size > 0
        is_calmer = network.export_greedy or (is_continuous and not network.export_noise)
        is_unlike = is_calmer or (self.explores_together and bool(self.branches))
        return not (is_unlike or self.deterministic or self.actor.kind == "deterministic")

    def play_as_exported(self) -> None:
        """Leaves out whatever noise its model leaves out."""
        self.deterministic |= self.actor.kind == "deterministic"
        self.continuous_noise = self.actor.settings.export_noise
        self.draws_choices = not self.actor.settings.export_greedy
        self.explores_together = False

    def act(self, steps: Steps) -> Actions:
        heads = self.heads(steps)
        actions = self.choose(steps, heads)
        actions.memory = heads.memory
        return actions

    def heads(self, steps: Steps) -> Heads:
        """Runs the network."""
        if self.clips_outliers and self.actor.ranges:
            steps = replace(steps, observations=self.actor.ranges.clip(steps.observations))
        if (self._fast.actor, self._fast.critic) != (self.actor, self.critic):
            self._fast = FastActor(self.actor, self.critic)  # a learner has replaced one
        lacks_memory = self.memory_size and steps.memory is None
        in_torch = self.plain_torch or lacks_memory or not len(steps)
        if not in_torch and (heads := self._fast.heads(steps)):
            return heads
        if not self.actor.settings.custom_network:
            return torch_heads(self.actor, self.critic, steps)
        # A user's layers may include dropout or batch normalization.
        training = [network for network in self._networks().children() if network.training]
        try:
            for network in training:
                network.eval()
            return torch_heads(self.actor, self.critic, steps)
        finally:
            for network in training:
                network.train()

    def choose(self, steps: Steps, heads: Heads) -> Actions:
        """Draws an action for each row. A deterministic actor or policy takes the likeliest."""
        clipped = self.actor.kind == "clipped"
        greedy = self.deterministic or self.actor.kind == "deterministic"
        actions, raw, log_probs = Actions(), heads.mean, []
        if raw.shape[1]:
            draw = np.zeros if greedy or not self.continuous_noise else self.rng.standard_normal
            noise = draw(raw.shape, np.float32)
            raw = raw + noise * np.exp(heads.log_std)
            if clipped:
                actions.continuous = np.minimum(np.maximum(raw, -CLIP), CLIP) / CLIP
                log_probs.append(-0.5 * noise * noise - (heads.log_std + HALF_LOG_2PI))
            else:
                actions.continuous = np.tanh(raw)
        if self.branches:
            logits = np.where(steps.action_mask, heads.logits, np.float32(MASKED))
            actions.discrete = np.empty((len(raw), len(self.branches)), np.int32)
            rows, greedy = np.arange(len(raw)), greedy or not self.draws_choices
            for index, branch in enumerate(self.branches):
                shifted = logits[:, branch] - logits[:, branch].max(axis=1, keepdims=True)
                scores = shifted if greedy else shifted + self.gumbel(steps, branch)
                actions.discrete[:, index] = choice = scores.argmax(axis=1)
                if clipped:
                    log_total = np.log(np.exp(shifted).sum(axis=1))
                    log_probs.append((shifted[rows, choice] - log_total)[:, None])
        if clipped:
            log_prob = log_probs[0] if len(log_probs) == 1 else np.concatenate(log_probs, axis=1)
            actions.extras = {"raw_action": raw, "log_prob": log_prob}
        return actions

    def gumbel(self, steps: Steps, branch: slice) -> Array:
        """Noise for a branch's logits, after which the largest is a draw from their softmax."""
        return self.rng.gumbel(size=(len(steps), branch.stop - branch.start))

    def snapshot(self) -> Self:
        """An independent copy on the CPU. Its generator goes on from the same state."""
        twin = copy.deepcopy(self)
        twin._networks().cpu()
        return twin

    def weights(self) -> dict[str, Array]:
        """Copies of all that acting depends on, normalizers included."""
        state = self._networks().state_dict()
        return {name: value.numpy(force=True).copy() for name, value in state.items()}

    def load_weights(self, weights: Mapping[str, Array]) -> None:
        """Takes what `weights` gave. The caller sets `version`."""
        state = {name: as_tensor(value, "cpu") for name, value in weights.items()}
        self._networks().load_state_dict(state)

    def _networks(self) -> nn.Module:
        critic = {} if self.critic is None else {"critic": self.critic}
        return nn.ModuleDict({"actor": self.actor, **critic})
