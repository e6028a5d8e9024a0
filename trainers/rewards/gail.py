"""GAIL (Ho and Ermon 2016): a reward for passing as the expert, -log(1 - D).

With `use_vail` the discriminator D looks through a noisy bottleneck (Peng et al. 2019), which keeps
it from winning so easily that it teaches nothing.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bridge.specs import BehaviorSpec
from trainers.buffers import Transitions
from trainers.config.reward_signals import GAILSettings
from trainers.learner import Context
from trainers.networks.layers import linear
from trainers.optim import Adam
from trainers.rewards.curiosity import flat_actions, signal_body
from trainers.rewards.demonstrations import Demonstrations

_PENALTY = 10.0
_MOST_REWARD = 16.0  # D within 1e-7 of 1
_LATENTS, _KL_TARGET, _BETA_STEP = 128, 0.5, 5e-4


class GAIL(nn.Module):
    beta: Tensor

    def __init__(self, spec: BehaviorSpec, settings: GAILSettings, context: Context) -> None:
        super().__init__()
        self.spec, self.use_actions, self.use_vail = spec, settings.use_actions, settings.use_vail
        self.expert = Demonstrations(settings.demo_path, spec, context, 1, self.use_actions)
        extra_size = (spec.continuous_size + spec.mask_size + 1) * self.use_actions
        self.body = signal_body(spec, settings, extra_size)
        if self.use_vail:
            self.bottleneck = linear(self.body.output_size, _LATENTS, gain=0.1)
            self.log_sigma = nn.Parameter(torch.zeros(_LATENTS))
            self.register_buffer("beta", torch.zeros(()))
        self.head = linear(_LATENTS if self.use_vail else self.body.output_size, 1, gain=0.2)
        self.to(context.device)
        self.optimizer = Adam(self.parameters(), settings.learning_rate)

    def forward(self, batch: Transitions) -> Tensor:
        """The reward [B]."""
        logit, _ = self.discriminate(self.inputs(batch), noisy=False)
        return F.softplus(logit).clamp(max=_MOST_REWARD)

    def update(self, batch: Transitions) -> dict[str, Tensor]:
        ours, experts = self.inputs(batch), self.inputs(self.expert.sample(len(batch.rows)))
        both = [torch.cat(pair) for pair in zip(ours, experts, strict=True)]
        logits, code = self.discriminate(both)
        our_logit, expert_logit = logits.chunk(2)
        loss = F.softplus(our_logit).mean() + F.softplus(-expert_logit).mean()
        penalty = _PENALTY * self.gradient_penalty(ours, experts)
        metrics = {
            "Losses/GAIL Loss": loss,
            "Policy/GAIL Policy Estimate": our_logit.sigmoid().mean(),
            "Policy/GAIL Expert Estimate": expert_logit.sigmoid().mean(),
            "Policy/GAIL Grad Mag Loss": penalty,
        }
        if self.use_vail:
            variance = (2 * self.log_sigma).exp()
            kl = 0.5 * (code.square() + variance - 1 - 2 * self.log_sigma).sum(dim=1).mean()
            self.beta = (self.beta + _BETA_STEP * (kl.detach() - _KL_TARGET)).clamp(min=0)
            loss = loss + self.beta * (kl - _KL_TARGET)
            metrics |= {"Policy/GAIL Beta": self.beta, "Losses/GAIL KL Loss": kl}
        self.optimizer.minimize(loss + penalty)
        return metrics

    def inputs(self, batch: Transitions) -> list[Tensor]:
        """The sensors, then with `use_actions` the actions and done."""
        inputs = list(batch.observations)
        if self.use_actions:
            inputs.append(torch.cat([flat_actions(self.spec, batch), batch.done[:, None]], dim=1))
        return inputs

    def discriminate(self, inputs: list[Tensor], noisy: bool = True) -> tuple[Tensor, Tensor]:
        """The logit of D [B], and the code that it was read from."""
        sensors, extra = (inputs[:-1], inputs[-1]) if self.use_actions else (inputs, None)
        code, _ = self.body(sensors, extra=extra)
        code = seen = self.bottleneck(code) if self.use_vail else code
        if self.use_vail and noisy:
            seen = code + self.log_sigma.exp() * torch.randn_like(code)
        return self.head(seen).squeeze(1), code

    def gradient_penalty(self, ours: list[Tensor], experts: list[Tensor]) -> Tensor:
        """max(‖∇ logit‖ - 1, 0)² between the two, so that the reward is smooth enough to climb.

        To punish gentle slopes too, as ML-Agents does, forces one where the two don't differ. It
        then points anywhere, and the policy follows it away from the expert.
        """
        between = [
            torch.lerp(a, b, torch.rand_like(a)).requires_grad_()
            for a, b in zip(ours, experts, strict=True)
        ]
        logits = self.discriminate(between)[0].sum()
        slopes = torch.autograd.grad(logits, between, create_graph=True, materialize_grads=True)
        squares = torch.stack([slope.flatten(1).square().sum(dim=1) for slope in slopes]).sum(dim=0)
        return ((squares + 1e-7).sqrt() - 1).relu().square().mean()
