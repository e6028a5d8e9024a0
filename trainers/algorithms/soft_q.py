"""Soft Q-learning (Haarnoja et al. 2017) for board games, with no search.

The policy is π = softmax(Q / temperature), and V(s) = Σ π Q. For every `steps_per_update` steps:
    lower (Q(s, a) - y)², where y = -gamma V(s'), if the opponent is known to answer in s'
                                y = r + gamma V(s'), at the agent's own next decision, otherwise
    predict which moves are allowed, which teaches the filters the rules

Q is a value plus an advantage for each move (Wang et al. 2016). A slow average of the weights gives
the targets, plays and is exported. The temperature is a share of the usual error of Q, so it fits
any size of reward.
"""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

from bridge import BehaviorSpec, Ending, Experience, InputError, Intake
from trainers.accel import taped
from trainers.buffers import Batch, Layout, ReplayBuffer, Rows, Sample, Transitions
from trainers.config import BehaviorSettings, NetworkSettings, SoftQSettings, Traits
from trainers.learner import Context
from trainers.learning import ReplaySignals, ReturnStatistics, Turns, UpdateSchedule, third_left
from trainers.networks import MASKED, Actor, BoardBody, MoveHead, as_tensor, linear
from trainers.optim import Adam
from trainers.policy import ActorPolicy

RULES_WEIGHT = 0.5  # of the loss on the mask
LAST_TEMPERATURE = 0.1  # of the first
REWARDS_AHEAD = 5  # to look for, in a game that can't be lost
LONGEST_GAME, MOST_WAITING = 512, 10_000  # decisions that wait for their games to end
COLUMNS: Layout = {"answer": (np.int64, ()), "ending": (np.int8, ())}


class QNetwork(nn.Module):
    def __init__(self, body: BoardBody, advantage: MoveHead) -> None:
        super().__init__()
        self.body, self.advantage, width = body, advantage, body.output_size
        self.value = nn.Sequential(linear(width, 64), nn.ReLU(), linear(64, 1, gain=0.1))
        self.rules = MoveHead(body.board, width, len(advantage.bias))

    def forward(self, observations: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Q, and the logit that the move is allowed: both [B, choices]."""
        features, _ = self.body(observations)
        q = self.value(features.mean(dim=(2, 3))) + self.advantage(features)
        return q, self.rules(features)

    def folded(self) -> dict[str, Tensor]:
        """The weights of an equal network that has no batch norm, and so plays faster."""
        weights: dict[str, Tensor] = dict(self.named_parameters())
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Sequential) and isinstance(norm := layer[-1], nn.BatchNorm2d):
                assert norm.running_mean is not None and norm.running_var is not None
                statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                fused = fuse_conv_bn_weights(weights[f"{name}.0.weight"], None, *statistics)
                weights[f"{name}.0.weight"], weights[f"{name}.0.bias"] = fused
        return weights


class SoftQ(nn.Module):
    Settings = SoftQSettings
    traits = Traits(memory=False, scales_rewards=True)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        self.hyper = hyper = cast(SoftQSettings, settings.hyperparameters)
        self.progress, network = context.progress, settings.network_settings
        if settings.reward_signals.keys() != {"extrinsic"}:
            raise InputError("soft_q takes no reward signal but `extrinsic`. For others, use xqc.")
        body = BoardBody(spec, network, norms=True)
        self.actor = Actor(spec, network, "squashed")
        head = cast(MoveHead, self.actor.logits_head)
        self.average = QNetwork(cast(BoardBody, self.actor.body), head).requires_grad_(False)
        self.critic = QNetwork(body, MoveHead(body.board, body.output_size, spec.mask_size))
        self.error = nn.Buffer(torch.ones(()))  # the mean square of Q's, of late
        self.answered = nn.Buffer(torch.zeros(()))  # the share of moves, of late
        self.to(context.device)
        self.blend(1.0)

        self.replay = ReplayBuffer(spec, settings, context, COLUMNS)
        self.schedule = UpdateSchedule(self.replay, hyper.steps_per_update)
        self.signals = ReplaySignals(spec, settings, context, self.replay)
        self.returns = ReturnStatistics(spec, self.signals, hyper.adaptive_gamma)
        self.turns = Turns(body.board)
        self.optimizer = Adam(self.critic.parameters(), hyper.learning_rate)
        self.critic_step = taped(self.fit)
        self.policy = ActorPolicy(self.actor, context.seed, network.deterministic)
        self.intake = Intake(horizon=LONGEST_GAME, most_waiting=MOST_WAITING)
        self.updates = 0

    @staticmethod
    def update_cost(spec: BehaviorSpec, network: NetworkSettings) -> int:
        """Multiplications for each row of a batch: two passes forward, and one back."""
        body = BoardBody(spec, network)
        return 4 * sum(map(Tensor.numel, body.parameters())) * body.board.rows * body.board.columns

    def demand(self) -> int:
        return self.schedule.demand()

    def learn(self, experience: Experience, step: int) -> dict[str, float]:
        links, answers = self.replay.add(experience), self.turns.answers(experience)
        self.replay.table.write(links[answers >= 0], answer=links[answers[answers >= 0]])
        transitions = Transitions.of(experience, self.actor.device)
        reward = self.signals.by_row(transitions, self.replay.most_rows)
        self.returns.add(experience, reward)
        # With no loss to foresee, later rewards say little about a move, and add much noise.
        between = float(self.returns.recent_steps[0] / (self.returns.recent_rewards[0] + 1))
        can_lose = self.returns.recent_terminals.any()
        self.returns.most_horizon = math.inf if can_lose else REWARDS_AHEAD * between
        metrics = self.signals.episode_metrics(experience, reward)
        for count in self.schedule.rounds():
            if sample := self.replay.sample(count, step, n_step=1):
                metrics |= self.train_on(sample, step)
        return metrics

    def train_on(self, sample: Sample, step: int) -> dict[str, float]:
        """A gradient step on each of its batches."""
        hyper, scale = self.hyper, float(self.returns.scale[0])
        unsettled = third_left(hyper.learning_rate_schedule, self.progress.at(step))
        self.optimizer.learning_rate = unsettled * hyper.learning_rate
        targets = self.targets(sample)
        errors = [self.critic_step(batch) for batch in sample.batches(targets)]
        sample.reprioritize([each[None] for each in errors])
        self.updates += sample.count
        self.error.lerp_(error := torch.cat(errors).square().mean(), 0.1)
        self.blend(1 - (1 - hyper.tau) ** sample.count)

        share = hyper.temperature * max(unsettled, LAST_TEMPERATURE)
        self.actor.temperature.copy_(share * self.error.sqrt().clamp(min=0.01))
        # A player who takes turns and sees every move can't be outguessed, and needn't mix.
        if hyper.stays_mixed and self.answered < 0.25:
            self.actor.temperature.clamp_(min=self.returns.mixing / scale)
        self.policy.version += 1
        return {
            "Losses/Value Loss": float(error),
            **self.signals.tagged("Value", targets.mean(dim=0) * scale),
            **self.signals.tagged("Gamma", self.returns.gammas()),
            "Policy/Learning Rate": self.optimizer.learning_rate,
            "Policy/Answered Moves": float(self.answered),
        }

    @torch.no_grad()
    def targets(self, sample: Sample) -> Tensor:
        """y, as [N, 1]."""
        steps, returns = sample.transitions(0), self.returns
        answer, own_next = steps.columns["answer"][steps.rows], steps.columns["next"][steps.rows]
        is_answered = self.replay.holds(answer)
        rows = self.replay.rows(np.where(is_answered, answer, own_next))
        q, rules = self.average(rows.observations)
        # An episode that a time limit ended goes on in thought, but its last row has no mask.
        is_last = rows.columns["ending"][:, None] == Ending.INTERRUPTED
        predicted = rules >= rules.amax(dim=1, keepdim=True).clamp(max=0)
        allowed = torch.where(is_last, predicted, cast(Tensor, rows.action_mask))
        pi = torch.where(allowed, q / self.actor.temperature, MASKED).softmax(dim=1)
        value = float(returns.gammas()[0]) * (pi * q).sum(dim=1, keepdim=True)

        own = returns.scaled(self.signals(steps)) + value * ~steps.done[:, None]
        self.answered.lerp_(self.answered.new_tensor(is_answered.mean()), 0.1)
        return torch.where(as_tensor(is_answered[:, None], sample.device), -value, own)

    def fit(self, batch: Batch) -> Tensor:
        """Gives each row's error, as [B, 1]."""
        rows, target, weight = batch
        q, rules = self.critic(rows.observations)
        error: Tensor = (q * rows.choices).sum(dim=1, keepdim=True) - target
        assert rows.action_mask is not None
        rules_loss = F.binary_cross_entropy_with_logits(rules, rows.action_mask.float())
        self.optimizer.minimize((weight * error.square()).sum() + RULES_WEIGHT * rules_loss)
        return error.detach()

    def episode_values(self, rows: Rows) -> Tensor:
        q, _ = self.average(rows.observations)
        return torch.sum(q * rows.choices, dim=1, keepdim=True) * float(self.returns.scale[0])

    @torch.no_grad()
    def blend(self, tau: float) -> None:
        newest = self.critic.folded()
        for name, weight in self.average.named_parameters():
            weight.lerp_(newest[name], tau)
