"""Monotonic advantage re-weighted imitation learning (Wang et al. 2018). With beta 0, cloning.

    A = R - V(s)
    loss = -exp(beta · A / c) · log π(a | s) + ½ · A²,  where c² is a running mean of A²

The actor and the critic are PPO's, so that PPO can go on from a checkpoint. That is why cloning
fits the critic too.
"""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from bridge import Array, BehaviorSpec, Experience, Intake
from trainers.buffers import ShuffleBuffer, Windows, observations_in, shuffle_need
from trainers.config import BCSettings, BehaviorSettings, MARWILSettings, Traits
from trainers.learner import Context
from trainers.learning import Losses, mean_losses, scheduled
from trainers.networks import Actor, Critic, Normalizer, as_tensor, one_hot
from trainers.optim import Adam
from trainers.policy import ActorPolicy

RAW_SCALE = 3.0  # a "clipped" actor draws on a scale so much wider than the engine's
AVERAGING = 0.02  # how far a running mean moves at each update
EXTREME = 2.0  # deviations from the mean, at most, of any observation in the data
NEGLIGIBLE = 1e-3  # a discount under which a value isn't worth computing


class MARWIL(nn.Module):
    """Draws one sample from its shuffle buffer for each transition that comes in."""

    Settings: type[MARWILSettings] = MARWILSettings
    traits = Traits(offline=True)
    mean_square_advantage: Tensor

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        self.spec, self.settings, self.findings = spec, settings, context.findings
        self.hyper = hyper = cast(MARWILSettings, settings.hyperparameters)
        self.progress = context.progress
        network, self.signal = settings.network_settings, settings.reward_signals["extrinsic"]
        self.actor = Actor(spec, network, "clipped")
        # The best mean doesn't depend on the deviation. A fitted one would shrink to nothing on a
        # script, leaving PPO no noise to explore with, and would copy the noise of poor play.
        self.actor.log_std.requires_grad_(False).fill_(math.log(RAW_SCALE * hyper.action_std))
        self.critic = Critic(spec, network, 1)
        nn.init.zeros_(self.critic.head.weight)  # see `level_critic`
        self.register_buffer("mean_square_advantage", torch.zeros(()))
        self.to(context.device)
        self.optimizer = Adam(self.parameters(), hyper.learning_rate)

        window = network.memory.sequence_length if network.memory else 1
        rows, least = hyper.buffer_size, 2 * hyper.batch_size  # a transition may take two rows
        self.buffer = ShuffleBuffer(spec, rows, least, self.signal.gamma, window, context)
        self.policy = ActorPolicy(self.actor, context.seed, network.deterministic)
        self.intake = Intake(settings.time_horizon)
        self.updates = self.samples_due = 0

    @staticmethod
    def memory_need(spec: BehaviorSpec, settings: BehaviorSettings) -> int:
        hyper = cast(MARWILSettings, settings.hyperparameters)
        return shuffle_need(spec, max(hyper.buffer_size, 2 * hyper.batch_size))

    def demand(self) -> int:
        return min(8 * self.hyper.batch_size, self.buffer.table.capacity // 2)

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        hyper = self.hyper
        if (np.abs(experience.continuous) > 1.001).any():
            self.findings.warn(
                "clipped-actions",
                f"The data of {self.spec.name!r} has continuous actions beyond -1 to 1, which no "
                "model can give. They are clipped.",
                "To keep them, scale them up in the game instead.",
            )
        self.normalize(experience.observations)
        self.buffer.add(experience)
        self.samples_due += len(experience.transitions)
        self.optimizer.learning_rate = rate = scheduled(
            hyper.learning_rate, hyper.learning_rate_schedule, self.progress.at(step)
        )
        losses, size = [], hyper.batch_size
        while self.samples_due >= size and (batch := self.buffer.sample(size)):
            self.updates += 1
            if self.updates == 1 and not self.critic.head.weight.any():  # or it was loaded
                self.level_critic(batch)
            losses.append(self.update(batch))
            self.samples_due -= size
        self.policy.version += 1
        return mean_losses(losses) | {"Policy/Learning Rate": rate} if losses else {}

    @torch.no_grad()
    def level_critic(self, batch: Windows) -> None:
        """Starts it at the one value that fits the data best, V = gain + discount · V.

        A critic that climbs there from 0 does so by growing its weights. It then values the states
        that good play avoids highest of all, and PPO later steers for them.
        """
        gain, discount, _ = self.buffer.returns(batch.slots[batch.counted])
        if (ended := 1 - discount.mean()) > NEGLIGIBLE:
            self.critic.head.bias.fill_(self.signal.strength * float(gain.mean() / ended))

    def update(self, batch: Windows) -> Losses:
        """One gradient step."""
        continuous, discrete, mask = (
            self.tensor(self.buffer.table.columns[name][batch.slots.ravel()])
            for name in ("continuous", "discrete", "action_mask")
        )
        mask |= one_hot(discrete, self.spec.discrete_branches) > 0  # a person may ignore the mask
        observations, memory, counted = self.inputs(batch)
        policy, _ = self.actor(observations, mask, memory)
        log_prob = policy.log_prob(policy.to_raw(continuous.clamp(-1, 1)), discrete)[counted]
        value = self.critic(observations, memory)[counted, 0]

        advantage = self.returns(batch.slots[batch.counted]) - value
        policy_loss = -(self.weigh(advantage.detach()) * log_prob.sum(dim=1)).mean()
        value_loss = advantage.square().mean()
        self.optimizer.minimize(policy_loss + 0.5 * value_loss)
        return {
            "Losses/Policy Loss": policy_loss,
            "Losses/Value Loss": value_loss,
            "Policy/Extrinsic Value Estimate": value.mean().detach(),
            "Policy/Entropy": policy.entropy()[counted].mean().detach(),
        }

    @torch.no_grad()
    def returns(self, slots: Array) -> Tensor:
        """Discounted rewards to the episode's end, or else as far as they go, then the critic."""
        gain, discount, reach = self.buffer.returns(slots)
        gain *= self.signal.strength
        if (goes_on := discount > NEGLIGIBLE).any():
            ends, which = np.unique(reach[goes_on], return_inverse=True)
            observations, memory, counted = self.inputs(self.buffer.trace(ends, 1))
            value = self.critic(observations, memory)[counted, 0].numpy(force=True)
            gain[goes_on] += discount[goes_on] * value[which]
        return self.tensor(gain.astype(np.float32))

    def weigh(self, advantage: Tensor) -> Tensor:
        """[B], with a mean of 1, so that an error which all values share changes nothing."""
        rate = max(AVERAGING, 1 / (int(self.optimizer.step) + 1))
        scale = self.mean_square_advantage.lerp_(advantage.square().mean(), rate).sqrt() + 1e-8
        limit = math.log(self.hyper.max_weight)
        exponent = (self.hyper.beta * advantage / scale).clamp(max=limit)
        return exponent.softmax(dim=0) * len(advantage)

    def normalize(self, observations: list[Array]) -> None:
        """Updates the normalizers, and widens them until the data's extremes fit.

        Good play spends nearly all its time close to the goal. By its deviation alone, the states
        that matter most, where an episode begins or goes wrong, would be clipped.
        """
        for each in self.modules():
            if isinstance(each, Normalizer):
                rows, seen = observations[each.sensor], each.moments
                before = np.sqrt(seen.variance) if seen.count > 1 else 0.0
                each.update(rows)
                farthest = np.abs(each.values(rows) - seen.mean).max(axis=0)
                each.widen(np.maximum(before, farthest / EXTREME))

    def inputs(self, batch: Windows) -> tuple[list[Tensor], Tensor | None, Tensor]:
        """Observations [S·L, ...], blank memory [S, M], and which rows count [S·L]."""
        device, size = self.actor.device, self.actor.memory_size
        observations = observations_in(self.buffer.table.columns, batch.slots.ravel(), device)
        memory = torch.zeros(len(batch.slots), size, device=device) if size else None
        return observations, memory, self.tensor(batch.counted.ravel())

    def tensor(self, array: Array) -> Tensor:
        return as_tensor(array, self.actor.device)


class BC(MARWIL):
    Settings = BCSettings
