"""TD3 (Fujimoto et al. 2018), and DDPG (Lillicrap et al. 2016), which is TD3 with other settings.

    For every `steps_per_update` steps, on a batch from replay:
        lower (Q(s, a) - y)²,  where y = r + gamma min Q_target(s', π_target(s') + noise)
    and on one in `policy_delay` of those:
        raise Q(s, π(s)), and move both targets towards their networks

Discrete actions reach the critic as one-hots, through a straight-through Gumbel-softmax
(Jang et al. 2017).
"""

from typing import cast

import torch
from torch import Tensor, nn

from bridge import BehaviorSpec, Experience, Intake
from trainers.accel import taped
from trainers.buffers import Batch, Layout, ReplayBuffer, Rows, Sample, replay_need
from trainers.config import BehaviorSettings, DDPGSettings, TD3Settings, Traits
from trainers.learner import Context
from trainers.learning import (
    Losses,
    ReplaySignals,
    Target,
    UpdateSchedule,
    mean_losses,
    n_step_rewards,
    q_metrics,
    scheduled,
)
from trainers.networks import Actor, QNetworks, greedy, join, update_normalizers
from trainers.optim import Adam
from trainers.policy import NoisyPolicy


class TD3(nn.Module):
    Settings = TD3Settings
    traits = Traits(memory=False)
    memory_need = staticmethod(replay_need)

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        context: Context,
        columns: Layout | None = None,
    ) -> None:
        super().__init__()
        self.hyper = hyper = cast(TD3Settings, settings.hyperparameters)
        self.spec, self.progress = spec, context.progress
        self.network = network = settings.network_settings
        self.replay = ReplayBuffer(spec, settings, context, columns)
        self.schedule = UpdateSchedule(self.replay, hyper.steps_per_update)
        self.signals = ReplaySignals(spec, settings, context, self.replay)

        self.actor = Actor(spec, network, "deterministic").to(context.device)
        self.critics = self.build_critics().to(context.device)
        self.target_actor, self.target_critics = Target(self.actor), Target(self.critics)
        self.actor_optimizer = Adam(self.actor.parameters(), hyper.learning_rate)
        self.critic_optimizer = Adam(self.critics.parameters(), hyper.learning_rate)
        self.critic_step, self.actor_step = taped(self.update_critics), taped(self.update_actor)

        self.policy = NoisyPolicy(self.actor, hyper, context.seed, network.deterministic)
        self.register_load_state_dict_post_hook(end_random_start)  # type: ignore[no-untyped-call]
        self.intake = Intake(horizon=1)
        self.updates = 0

    def build_critics(self) -> QNetworks:
        return QNetworks(
            self.spec,
            self.network,
            count=2 if self.hyper.twin_critics else 1,
            extra_size=self.spec.continuous_size + self.spec.mask_size,
            outputs=len(self.signals.names),
        )

    def demand(self) -> int:
        return self.schedule.demand()

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        networks = self.actor, self.critics.trunk, self.signals
        update_normalizers(networks, experience.observations, experience.transitions)
        self.remember(experience)
        metrics = self.signals.count(experience)
        for count in self.schedule.rounds():
            if sample := self.replay.sample(count, step):
                metrics |= self.train_on(sample, step)
        return metrics | self.signals.fit()

    def remember(self, experience: Experience) -> None:
        self.replay.add(experience)

    def train_on(self, sample: Sample, step: int) -> dict[str, float]:
        """Gradient steps on each of its batches. The metrics are those of the last."""
        hyper, errors, losses = self.hyper, [], Losses()
        rate = scheduled(hyper.learning_rate, hyper.learning_rate_schedule, self.progress.at(step))
        self.actor_optimizer.learning_rate = self.critic_optimizer.learning_rate = rate
        for batch in sample.batches(self.bellman_target(sample)):
            self.updates += 1
            error, features = self.critic_step(batch)
            errors.append(error)
            if self.updates % hyper.policy_delay == 0:
                losses = self.actor_step(batch, features)
        sample.reprioritize(errors)
        self.policy.version += 1
        metrics = mean_losses([losses]) | q_metrics(batch, error, self.signals)
        return metrics | {"Policy/Learning Rate": rate}

    @torch.no_grad()
    def bellman_target(self, sample: Sample) -> Tensor:
        """y [N, signals], with `n_step` rewards before the next value."""
        reward, discount, alive = n_step_rewards(sample, self.signals)
        return reward + discount * self.next_value(sample, alive)

    def next_value(self, sample: Sample, alive: Tensor) -> Tensor:
        return alive * self.target_value(sample.next_rows())

    def target_value(self, rows: Rows) -> Tensor:
        features, action = self.encode(rows, target=True), self.target_action(rows)
        return cast(Tensor, self.target_critics.network(features, action)).amin(dim=0)

    def target_action(self, rows: Rows) -> Tensor:
        """The target actor's, blurred so that a narrow peak in Q can't be exploited."""
        policy, _ = self.target_actor.network(rows.observations, rows.action_mask)
        action, clip = policy.mode(), self.hyper.target_noise_clip
        if sigma := self.hyper.target_noise:
            noise = torch.empty_like(action).normal_(std=sigma)
            action = (action + noise.clamp(-clip, clip)).clamp(-1, 1)
        return join([action, *map(greedy, policy.logits)])

    def encode(self, rows: Rows, *, target: bool = False) -> Tensor:
        """All that the critics see but the agent's own action."""
        return (self.target_critics.network if target else self.critics).encode(rows.observations)

    def episode_values(self, rows: Rows) -> Tensor:
        return cast(Tensor, self.critics(self.encode(rows), rows.continuous, rows.choices)[0])

    def update_critics(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Gives Q less its target [critics, B, signals], and what `encode` gave."""
        rows, target, weight = batch
        features = self.encode(rows)
        error = self.critics(features, rows.continuous, rows.choices) - target
        self.critic_optimizer.minimize((weight * error * error).sum())
        return error, features.detach()

    def update_actor(self, batch: Batch, features: Tensor) -> Losses:
        rows, _, weight = batch
        policy, _ = self.actor(rows.observations, rows.action_mask)
        choices = [gumbel_softmax(logits) for logits in policy.logits]
        policy_loss = -(weight * self.critics(features, policy.mode(), *choices, frozen=True)).sum()
        # Without a pull toward zero, tanh and softmax saturate early and never recover.
        outputs = policy.mean
        if rows.action_mask is not None:
            outputs = join([outputs, join(policy.logits) * rows.action_mask])
        penalty = self.hyper.action_penalty * outputs.square().mean()
        self.actor_optimizer.minimize(policy_loss + penalty)

        self.target_actor.blend(self.hyper.tau)
        self.target_critics.blend(self.hyper.tau)
        return {"Losses/Policy Loss": policy_loss}


class DDPG(TD3):
    Settings = DDPGSettings


def gumbel_softmax(logits: Tensor) -> Tensor:
    """A one-hot draw from softmax(logits), with the gradient of its relaxation."""
    noise = torch.empty_like(logits).exponential_().clamp_(min=1e-20).log_()
    relaxed = (logits - noise).softmax(dim=1)
    return relaxed + (greedy(relaxed) - relaxed).detach()


def end_random_start(learner: TD3, _: object) -> None:
    """Weights from a file are worth acting on at once."""
    learner.policy.untrained = False
