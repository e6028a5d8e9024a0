"""Soft actor-critic with the well-conditioned critics of XQC (Palenicek et al. 2025).

A critic has batch norm and weights of unit length, and predicts the distribution Z of the scaled
return over fixed bins. For every `steps_per_update` steps, on a batch:
    lower the cross-entropy from r + gamma Z(s', a' ~ π) to Z(s, a)
and every `policy_delay` times:
    raise E[Q(s, a ~ π)] + alpha H(π), for continuous actions
    move π towards softmax(Q / alpha), for each discrete branch
    move each alpha so that its entropy meets its target

Ours are the discrete actions, a gamma that comes from the data, and a target with no entropy term.
With a `tau` of 1 there is no target network, as in CrossQ (Bhatt et al. 2024). The critics train
the actor's encoder, so an image is encoded once (Yarats et al. 2021). With `memory`, all read
traces of the earlier encodings, which replay keeps with each row.

While successes are rare, it pays itself for novelty, replays the steps that led to them, keeps its
choices open, and drops some of the critics' inputs so that they can't learn those few by heart.
With `stays_mixed`, the branches keep some temperature, since a rival would counter a fixed choice.
With `max_mates`, a group's Z comes from the mean of its members' logits, as in VDN (Sunehag et al.
2018), so each is credited with its own part. A member's future then outlasts it.
With a teacher, the actions that it would take get a bonus on Q, which fades.
"""

import math
from functools import partial
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from bridge import Array, BehaviorSpec, Experience, Intake
from trainers.accel import taped
from trainers.buffers import Batch, Layout, ReplayBuffer, Rows, Sample, Transitions, replay_need
from trainers.config import BehaviorSettings, NetworkSettings, Traits, XQCSettings
from trainers.learner import Context
from trainers.learning import (
    USUAL_RETURN,
    Advice,
    Group,
    Losses,
    Member,
    ReplaySignals,
    ReplayTraces,
    ReturnStatistics,
    Successes,
    Target,
    Teacher,
    UpdateSchedule,
    mean_losses,
    n_step_rewards,
    third_left,
    with_mates,
)
from trainers.networks import ActionDistribution, Actor, bins, encoder_cost, update_normalizers
from trainers.optim import Adam
from trainers.policy import WarmUpPolicy
from trainers.rewards import Novelty

FIRST_ALPHA = 0.01
ACTOR_RATE = 0.4  # of the critics': a faster actor settles on their first mistakes
COOLING = 0.03  # of the branches' log temperature in an update, for each nat of surplus entropy
DISCRETE_WEIGHT = 0.1  # of the branches' loss, beside that of the continuous actions
RARE_HORIZON = 50  # decisions to look ahead at most, before the first success
AMONG_OTHERS = 0.25  # of an episode, to look ahead at most where others' actions are noise too


class XQC(nn.Module):
    Settings = XQCSettings
    traits = Traits(scales_rewards=True, traces=True)
    warm_start_defaults: ClassVar = {"hyperparameters": {"random_steps": 0}}

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        self.hyper = hyper = cast(XQCSettings, settings.hyperparameters)
        self.spec, self.progress, network = spec, context.progress, settings.network_settings
        self.actor = Actor(spec, network, "squashed")
        columns = own_columns(hyper, self.actor.memory_size)
        self.replay = ReplayBuffer(spec, settings, context, columns)
        self.traces = ReplayTraces(self.actor, self.replay.rng)
        self.schedule = UpdateSchedule(self.replay, hyper.steps_per_update)
        self.signals = ReplaySignals(spec, settings, context, self.replay)
        self.returns = ReturnStatistics(spec, self.signals, hyper.adaptive_gamma)
        self.successes = Successes(self.replay.table)

        encoder, count = self.actor.body.encoder, len(self.signals.names)
        n_in = self.actor.body.input_size + spec.continuous_size
        self.group: Group | None = None
        if hyper.max_mates:
            offer = Member(self.replay, self.actor, self.signals.names, self.act, self.value)
            self.group = Group(offer._replace(logits=self.own_logits), context)
        shape = count, 1 + spec.mask_size, bins.BINS
        self.critics = nn.ModuleList(bins.BinCritic(n_in, network, shape) for _ in range(2))
        # The actor's gradient finds each place where a critic is too hopeful, so the lower one
        # counts. Against a rival, though, that caution keeps it from attacking.
        self.is_cautious = spec.continuous_size > 0 and not hyper.stays_mixed
        self.log_alpha = nn.Parameter(torch.full((2,), math.log(FIRST_ALPHA)))  # of each kind
        self.atoms = nn.Buffer(torch.linspace(-bins.LIMIT, bins.LIMIT, bins.BINS), persistent=False)
        # These change between updates. They are tensors, so that a taped step follows them.
        self.scale = nn.Buffer(torch.ones(count), persistent=False)  # of each signal
        self.entropy_share = nn.Buffer(torch.zeros(()), persistent=False)
        self.dropout = nn.Buffer(torch.zeros(()), persistent=False)
        self.least_temperature = nn.Buffer(torch.zeros(()), persistent=False)
        self.to(context.device)
        self.novelty = Novelty(self.replay, encoder, encoder.output_size)
        self.teacher = Teacher(self.actor)
        self.target = Target(self.critics) if hyper.tau < 1 else None

        shared, rate = dict.fromkeys(encoder.parameters()), hyper.learning_rate
        own = [each for each in self.actor.parameters() if each not in shared]
        self.critic_optimizer = Adam([*self.critics.parameters(), *shared], rate)
        self.actor_optimizer = Adam([*own, self.log_alpha], rate)
        self.critic_step, self.actor_step = taped(self.fit_critics), taped(self.improve_policy)
        self.policy = WarmUpPolicy(self.actor, context.seed, network.deterministic)
        self.policy.explores_together = hyper.max_mates > 0
        self.intake = Intake(horizon=1, mates=hyper.max_mates > 0)
        self.updates = 0

    @staticmethod
    def memory_need(spec: BehaviorSpec, settings: BehaviorSettings) -> int:
        hyper = cast(XQCSettings, settings.hyperparameters)
        network = settings.network_settings
        memory_size = 2 * encoder_cost(spec, network).output_size if network.memory else 0
        return replay_need(spec, settings, own_columns(hyper, memory_size))

    @staticmethod
    def update_cost(spec: BehaviorSpec, network: NetworkSettings) -> int:
        """Multiplications for each row of a batch. The factors count the passes through the
        encoder, the critics, their targets and the actor. A backward one counts twice."""
        encoder, width = encoder_cost(spec, network), network.hidden_units
        inputs = encoder.output_size * (3 if network.memory else 1) + spec.continuous_size
        hidden = width * (inputs + width * max(network.num_layers - 1, 0))
        head = width * (1 + spec.mask_size) * bins.BINS
        return 4 * encoder.multiplications + 14 * hidden + 9 * head

    def demand(self) -> int:
        return self.schedule.demand()

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        metrics = self.signals.episode_metrics(experience, self.remember(experience))
        for demo in self.teacher.confirmed_by(experience):
            self.remember(demo)
        n_step = self.returns.n_step(self.hyper.n_step)
        favor = "success", self.successes.share(self.hyper.success_share)
        for count in self.schedule.rounds():
            if sample := self.replay.sample(count, step, n_step, favor):
                metrics |= self.train_on(sample, step)
        return metrics | self.signals.fit()

    def remember(self, experience: Experience) -> Array:
        """Takes rows into replay and into all statistics. Gives their rewards [N, signals]."""
        networks = self.actor, self.signals
        update_normalizers(networks, experience.observations, experience.transitions)
        links = self.replay.add(experience)
        if self.group:
            self.group.remember(experience, links)
        self.traces.add(self.replay.table, links)
        transitions = Transitions.of(experience, self.actor.device)
        reward = self.signals.by_row(transitions, self.replay.most_rows)

        size_before = self.returns.size
        self.returns.add(experience, reward)
        self.rescale(size_before)
        self.signals.gammas = self.returns.gammas()
        self.policy.act_randomly(self.returns.steps < self.hyper.random_steps)
        if "extrinsic" in self.signals.names:
            earned = self.returns.clipped(reward)[:, self.signals.names.index("extrinsic")]
            self.successes.add(links[transitions.rows], earned[transitions.rows])
        if self.hyper.novelty and self.successes.rarity:
            self.novelty.add(links[transitions.later])
        # A few successes support neither a long horizon nor a preference for new rows.
        rarity = self.successes.rarity if self.hyper.success_share else 0.0
        self.returns.most_horizon = RARE_HORIZON / rarity if rarity else math.inf
        if self.group or self.hyper.stays_mixed:
            self.returns.most_horizon = AMONG_OTHERS * self.returns.mean_episode
        self.replay.recency_bias = self.hyper.recency_bias ** (1 - rarity)
        return reward

    def rescale(self, size_before: Array) -> None:
        """Follows the size of each signal's returns, and keeps what the critics believe."""
        size = self.returns.size
        self.scale.copy_(torch.from_numpy(self.returns.scale))
        for signal in np.flatnonzero((size_before > 0) & (size_before != size)).tolist():
            for critic in self.modules():  # the targets too
                if isinstance(critic, bins.BinCritic):
                    critic.rescale(signal, float(size[signal] / size_before[signal]))

    def reward(self, transitions: Transitions, novelty: float) -> Tensor:
        """[B, signals], on the critics' scale."""
        reward = self.returns.scaled(self.signals(transitions))
        return reward + novelty * self.novelty(transitions)[:, None] if novelty else reward

    def train_on(self, sample: Sample, step: int) -> dict[str, float]:
        """A gradient step on each of its batches. The metrics are those of the last."""
        hyper, errors, policy_losses = self.hyper, [], Losses()
        left = partial(third_left, hyper.learning_rate_schedule, self.progress.at(step))
        rarity, unsettled = self.successes.rarity, left(2 / 3)
        # Choices sharpen while the rate is still high enough to learn from where they lead.
        # A group gets longer, since it has to come upon what only several can do.
        sharpening = left(1 / 2 if self.group else 1 / 6)
        openness = max(0.1 + 0.9 * sharpening, rarity if hyper.novelty else 0)
        self.entropy_share.fill_(openness * hyper.target_entropy_share)
        if hyper.stays_mixed:
            self.least_temperature.fill_(self.returns.mixing / float(self.scale.sum()))
        self.dropout.fill_(rarity * hyper.input_dropout)
        self.critic_optimizer.learning_rate = rate = unsettled * hyper.learning_rate
        self.actor_optimizer.learning_rate = ACTOR_RATE * rate
        paid = partial(self.reward, novelty=USUAL_RETURN * hyper.novelty * rarity**2 * unsettled)
        reward, discount, alive = n_step_rewards(sample, self.signals, paid)
        later = sample.next_rows()
        if self.group:
            reward += discount * self.group.value_after_death(sample) / self.scale
            self.group.add_logits(sample.rows, self.returns.group_share, in_target=False)
            self.group.add_logits(later, self.returns.group_share, in_target=True)
        batches = sample.batches(torch.stack([reward, discount * alive], dim=1))
        for batch, next_rows in zip(batches, later.chunk(sample.count), strict=True):
            self.updates += 1
            encoded, error, value = self.critic_step(batch, next_rows)
            errors.append(error)
            if self.updates % hyper.policy_delay == 0:
                advice = self.teacher.advice(batch.rows, self.updates)
                policy_losses = self.actor_step(encoded, batch.rows, advice)
        for critic in self.critics:
            cast(bins.BinCritic, critic).normalize_weights()
        if self.target:
            self.target.blend(1 - (1 - hyper.tau) ** sample.count)
        sample.reprioritize(errors)
        self.policy.version += 1
        return {
            **mean_losses([policy_losses, {"Losses/Value Loss": error}]),
            **self.signals.tagged("Value", value * self.scale),
            **self.signals.tagged("Gamma", self.signals.gammas),
            "Policy/Learning Rate": rate,
            "Policy/Reward Rarity": rarity,
        }

    def fit_critics(self, batch: Batch, next_rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """Gives the encoding, each row's loss [critics, B, signals], and the mean targets."""
        rows, outcome, weight = batch
        encoded = self.traces.encode(rows)
        seen = encoded
        if self.hyper.input_dropout:
            seen = encoded * ((torch.rand_like(encoded) >= self.dropout) / (1 - self.dropout))
        logits = self.logits(self.critics.train(), seen, rows.continuous)
        logits = bins.chosen(with_mates(logits, rows), rows.choices)
        with torch.no_grad():
            # Both sides of the equation go by this batch's statistics, so their noise cancels.
            if self.target:
                self.logits(self.target.network.train(), seen, rows.continuous)
            reward, discount = outcome.unbind(dim=1)
            target = bins.shifted(self.next_distribution(next_rows), self.atoms, reward, discount)
        cross_entropy = -(target * logits.log_softmax(dim=-1)).sum(dim=-1)
        self.critic_optimizer.minimize((weight * cross_entropy).sum())
        return encoded.detach(), cross_entropy.detach(), target.mean(dim=0) @ self.atoms

    def next_distribution(self, rows: Rows) -> Tensor:
        """Z(s', a' ~ π), as probabilities [B, signals, BINS]."""
        logits, choices = self.next_logits(rows)
        one, other = bins.chosen(with_mates(logits, rows), choices).softmax(dim=-1).unbind()
        if not self.is_cautious:
            return (one + other) / 2
        return torch.where((one @ self.atoms < other @ self.atoms)[..., None], one, other)

    def next_logits(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The target critics' logits for an action that π draws, and that action's choices."""
        encoded = self.traces.encode(rows)
        action, _, choices = self.pi(encoded, rows.action_mask).draw()
        critics = self.target.network if self.target else self.critics
        return self.logits(critics.eval(), encoded, action), choices

    def improve_policy(self, encoded: Tensor, rows: Rows, advice: Advice | None) -> Losses:
        mask = rows.action_mask
        policy, alpha = self.pi(encoded, mask), self.log_alpha.detach().exp()
        action, log_prob, choices = policy.draw()
        logits = with_mates(self.logits(self.critics.eval(), encoded, action), rows)
        losses, entropies, surplus, cooling = [], [], [], []
        if n := self.spec.continuous_size:
            entropy = -log_prob.sum(dim=1).mean()
            losses.append(-self.q_value(bins.chosen(logits, choices)).mean() - alpha[0] * entropy)
            if advice:
                losses.append(advice.bonus * (action - advice.continuous).square().mean())
            wanted = n * math.log(self.hyper.target_deviation * math.sqrt(2 * math.pi * math.e))
            surplus.append(self.log_alpha[0] * (entropy.detach() - wanted))
            entropies.append(entropy)
        for branch, log_pi in zip(self.policy.branches, policy.log_probs, strict=True):
            assert mask is not None
            with torch.no_grad():  # Q for each choice, with the other branches as they were drawn
                own = logits[:, :, :, 1:][:, :, :, branch]
                drawn = (own * choices[:, None, branch, None]).sum(dim=3)
                rest = bins.chosen(logits, choices) - drawn
                q, allowed = self.q_value(rest[:, :, :, None] + own), mask[:, branch]
                if advice:
                    q = q + advice.bonus * advice.choices[:, branch]
                temperature = alpha[1] + self.least_temperature
                best = torch.where(allowed, q / temperature, -1e30).softmax(dim=1)
                entropy = torch.special.entr(best).sum(dim=1).mean()
                most = allowed.sum(dim=1).clamp(min=1).log().mean()
            losses.append(-DISCRETE_WEIGHT * (best * log_pi).sum(dim=1).mean())
            cooling.append(COOLING * (entropy - self.entropy_share * most))
            entropies.append(entropy)
        # A temperature falls while its kind of action has more entropy than it should.
        self.actor_optimizer.minimize(torch.stack(losses + surplus).sum())
        with torch.no_grad():
            if cooling:  # a softmax follows its temperature at once, so that can move faster
                self.log_alpha[1:].sub_(torch.stack(cooling).mean())
            self.log_alpha.clamp_(math.log(1e-5), 0)  # a target may be out of reach
        loss = torch.stack(losses).sum()
        return {"Losses/Policy Loss": loss, "Policy/Entropy": torch.stack(entropies).sum()}

    def act(self, rows: Rows) -> Tensor:
        action, _, choices = self.pi(self.traces.encode(rows), rows.action_mask).draw()
        return torch.cat([action, choices], dim=1)

    def value(self, rows: Rows) -> Tensor:
        """[B, signals], for a mate that has died. It may ask before `scale` has been set."""
        assert self.group
        self.group.add_logits(rows, self.returns.group_share, in_target=True)
        return self.next_distribution(rows) @ self.atoms * self.scale.new_tensor(self.returns.scale)

    def own_logits(self, rows: Rows, in_target: bool) -> Tensor:
        """[B, signals, BINS], for its mates: of what it did, or in a target of what it would do."""
        if in_target:
            return bins.chosen(*self.next_logits(rows)).mean(dim=0)
        logits = self.logits(self.critics.eval(), self.traces.encode(rows), rows.continuous)
        return bins.chosen(logits, rows.choices).mean(dim=0)

    def episode_values(self, rows: Rows) -> Tensor:
        encoded, traces = self.actor.body.encoder(rows.observations), self.actor.body.traces
        if traces:
            encoded, _ = traces(encoded, rows.memory)
        logits = self.logits(self.critics.eval(), encoded, rows.continuous)
        values = bins.chosen(logits, rows.choices).softmax(dim=-1).mean(dim=0) @ self.atoms
        return values * values.new_tensor(self.returns.scale)

    def pi(self, encoded: Tensor, mask: Tensor | None) -> ActionDistribution:
        features, _ = self.actor.body.after_encoder(encoded)
        return self.actor.distribution(features, mask)

    def logits(self, critics: nn.ModuleList, encoded: Tensor, continuous: Tensor) -> Tensor:
        return torch.stack([critic(encoded, continuous) for critic in critics])

    def q_value(self, logits: Tensor) -> Tensor:
        """[critics, B, signals, ..., BINS] to [B, ...]: all signals' sum, from both critics."""
        by_signal = (logits.softmax(dim=-1) @ self.atoms).movedim(2, -1)
        q = by_signal @ (self.scale / self.scale.sum())
        return q.amin(dim=0) if self.is_cautious else q.mean(dim=0)


def own_columns(hyper: XQCSettings, memory_size: int) -> Layout:
    novelty = Novelty.COLUMNS if hyper.novelty else {}
    mates: Layout = {"mates": (np.int64, (hyper.max_mates,))} if hyper.max_mates else {}
    return {**Successes.COLUMNS, **novelty, **mates, **ReplayTraces.columns(memory_size)}
