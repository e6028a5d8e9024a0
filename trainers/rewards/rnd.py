"""Random network distillation (Burda et al. 2018): a reward for reaching an unfamiliar state."""

from torch import Tensor, nn

from bridge.specs import BehaviorSpec
from trainers.buffers import Transitions
from trainers.config.reward_signals import RNDSettings
from trainers.learner import Context
from trainers.optim import Adam
from trainers.rewards.inputs import signal_body


class RND(nn.Module):
    def __init__(self, spec: BehaviorSpec, settings: RNDSettings, context: Context) -> None:
        super().__init__()
        self.target = signal_body(spec, settings).requires_grad_(False)
        self.predictor = signal_body(spec, settings)
        self.to(context.device)
        self.optimizer = Adam(self.predictor.parameters(), settings.learning_rate)

    def forward(self, batch: Transitions) -> Tensor:
        """The reward [B]."""
        seen = batch.next_observations
        error: Tensor = self.predictor(seen)[0] - self.target(seen)[0]
        return error.square().sum(dim=1)

    def update(self, batch: Transitions) -> dict[str, Tensor]:
        loss = self(batch).mean()
        self.optimizer.minimize(loss)
        return {"Losses/RND Loss": loss}
