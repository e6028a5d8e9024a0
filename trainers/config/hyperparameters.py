"""Each trainer's hyperparameters."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from trainers.config.base import Settings, mistake
from trainers.config.numbers import Count, Fraction, Natural, NonNegative, Positive

Schedule = Literal["constant", "linear"]
Recency = Annotated[float, Field(ge=1, le=10)]


class Hyperparameters(Settings):
    """What all algorithms have. A subclass may give other defaults."""

    batch_size: Count = 1024
    buffer_size: Count = 10240
    learning_rate: NonNegative = 3e-4
    learning_rate_schedule: Schedule = "linear"


class PPOSettings(Hyperparameters):
    beta: float = 0.005
    epsilon: Positive = 0.2
    lambd: Fraction = 0.95
    num_epoch: Count = 3
    shared_critic: bool = False
    anchor_strength: NonNegative = 0.3  # of the pull towards a clone that the run starts from
    anchor_updates: Count = 50  # buffers over which that fades
    beta_schedule: Schedule = "linear"
    epsilon_schedule: Schedule = "linear"

    @model_validator(mode="before")
    @classmethod
    def _follow_the_learning_rate(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and data.get("learning_rate_schedule") == "constant":
            return {"beta_schedule": "constant", "epsilon_schedule": "constant", **data}
        return data


class POCASettings(PPOSettings):
    @model_validator(mode="after")
    def _critic_is_its_own(self) -> Self:
        if self.shared_critic:
            problem = "doesn't work with poca, whose critic sees the whole group"
            raise mistake(problem, "shared_critic")
        return self


def n_step_for(gamma: float, continuous: bool, most: int | None = None) -> int:
    """The rewards to sum before bootstrapping, so that one crosses the horizon in a few backups.
    Each adds the noise of one more old action. Where all actions are discrete, an old one is often
    today's too, so more can be summed."""
    backups, usual_most = (40, 5) if continuous else (13, 8)
    return min(math.ceil(1 / max(1 - gamma, 1e-6) / backups), most or usual_most)


class ReplaySettings(Hyperparameters):
    """What XQC, SAC, TD3, DDPG and MADDPG share."""

    batch_size: Count = 128
    buffer_size: Count = 50_000  # the memory budget may cut it
    learning_rate_schedule: Schedule = "constant"
    buffer_init_steps: Natural = 0
    steps_per_update: Positive = 1.0
    keeps_pace: bool = False  # with `threaded`, it skips updates that the game would wait for
    reward_signal_steps_per_update: Positive | None = None  # None is `steps_per_update`
    tau: Fraction = 0.005
    save_replay_buffer: bool = False
    buffer_on_disk: bool = False  # what doesn't fit the budget goes to disk instead of being cut
    n_step: Annotated[int, Field(ge=1, le=100)] = 1  # rewards summed before bootstrapping
    recency_bias: Recency = 1.0  # 1 samples uniformly; more prefers newer rows
    prioritized_replay: bool = False
    priority_alpha: Fraction = 0.6  # 0 samples uniformly
    priority_beta: Fraction = 0.4  # of the correction for bias; it reaches 1 at `max_steps`


class SACSettings(ReplaySettings):
    init_entcoef: Positive = 1.0


class XQCSettings(ReplaySettings):
    batch_size: Annotated[int, Field(ge=2)] = 128  # for batch norm
    learning_rate: NonNegative = 2e-3
    learning_rate_schedule: Schedule = "linear"  # in the last third of the run
    buffer_size: Count = 1_000_000
    buffer_init_steps: Natural = 1000
    random_steps: Natural = 5000  # played at random, while it already learns
    steps_per_update: Positive = 2.0
    tau: Fraction = 0.03  # at 1 there is no target network
    recency_bias: Recency = 2.5
    n_step: Annotated[int, Field(ge=1, le=100)] = 5
    policy_delay: Count = 2  # critic updates per actor update
    target_deviation: Positive = 0.15  # of continuous actions, which run from -1 to 1
    target_entropy_share: Fraction = 0.25  # of the most that a branch's allowed choices can have
    adaptive_gamma: bool = True  # `n_step` and the extrinsic `gamma` are then the most that it uses
    stays_mixed: bool = False  # keeps choosing at random among choices that are about as good
    max_mates: Natural = 0  # of an agent's group, that the critics see
    # These three help where rewards are rare, and fade as rewards are found.
    novelty: NonNegative = 0.0  # the size of a bonus for new sights, where a large return is 1
    success_share: Annotated[float, Field(ge=0, le=0.5)] = 0.0  # of a batch: steps before successes
    input_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0  # of the critics


class SoftQSettings(ReplaySettings):
    batch_size: Count = 64
    learning_rate: NonNegative = 2e-3
    learning_rate_schedule: Schedule = "linear"  # in the last third of the run
    buffer_size: Count = 1_000_000
    buffer_init_steps: Natural = 1000
    steps_per_update: Positive = 16.0
    tau: Fraction = 0.03
    recency_bias: Recency = 1.5
    n_step: Annotated[int, Field(ge=1, le=1)] = 1
    temperature: Positive = 0.2  # of the usual error of Q; it falls with the learning rate
    stays_mixed: bool = False  # as XQC's, unless the sides take turns and see each other's moves
    adaptive_gamma: bool = True


class TD3Settings(ReplaySettings):
    """Noise is on the scale of the actions, which run from -1 to 1."""

    learning_rate: NonNegative = 1e-3
    buffer_init_steps: Natural = 1000
    random_start: bool = True  # act uniformly until the first update
    exploration: Literal["gaussian", "ornstein_uhlenbeck"] = "gaussian"
    exploration_noise: NonNegative = 0.2  # the deviation of each step's fresh noise
    exploration_theta: Fraction = 0.15  # the share of Ornstein-Uhlenbeck noise that fades in a step
    exploration_epsilon: Fraction = 0.05  # the chance of a uniform choice, per discrete branch
    action_penalty: NonNegative = 1e-3  # on the squares of logits, and of actions before tanh
    twin_critics: bool = True
    policy_delay: Count = 2  # critic updates per actor update
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5


class DDPGSettings(TD3Settings):
    """TD3 without its three additions."""

    twin_critics: bool = False
    policy_delay: Count = 1
    target_noise: NonNegative = 0.0


class MADDPGSettings(DDPGSettings):
    # As the scene says, everybody in a player, or each run of so many consecutive agent ids.
    groups: Literal["scene", "player"] | Count = "scene"
    max_mates: Count = 8  # that the critic sees


class MARWILSettings(Hyperparameters):
    batch_size: Count = 256
    buffer_size: Count = 500_000  # rows that are shuffled together; the memory budget may cut it
    learning_rate: NonNegative = 3e-3
    # How much more an action that turned out well counts. A few large advantages set the scale, so
    # at 1 nearly every weight is 1, and poor play is copied along with the good.
    beta: NonNegative = 5.0
    max_weight: float = Field(100.0, ge=1)  # the most that one sample counts
    action_std: float = Field(0.1, gt=0, le=1)  # of continuous actions, which span -1 to 1


class BCSettings(MARWILSettings):
    """MARWIL with every action counted alike."""

    learning_rate: NonNegative = 1e-3
    beta: float = Field(0.0, ge=0, le=0)


ONLY_XQC = XQCSettings.model_fields.keys() - PPOSettings.model_fields.keys()
ONLY_PPO = PPOSettings.model_fields.keys() - XQCSettings.model_fields.keys()


class AutoSettings(XQCSettings, PPOSettings):
    """Of `trainer_type: auto`. A key that only XQC or PPO has asks for that trainer."""

    @model_validator(mode="before")
    @classmethod
    def _follow_the_learning_rate(cls, data: Any) -> Any:
        return data  # PPO's would add keys that nobody wrote

    @model_validator(mode="after")
    def _one_trainer_has_them_all(self) -> Self:
        ours, theirs = (sorted(self.model_fields_set & keys) for keys in (ONLY_XQC, ONLY_PPO))
        if ours and theirs:
            problem = f"belongs to xqc, and `{theirs[0]}` to ppo. Leave one of them out"
            raise mistake(problem, ours[0])
        return self
