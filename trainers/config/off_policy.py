"""Hyperparameters of the trainers that learn from replay."""

from typing import Literal

from pydantic import Field, PositiveInt

from trainers.config.base import Settings


class ReplaySettings(Settings):
    """What SAC, TD3, DDPG and MADDPG share."""

    batch_size: int = Field(128, gt=0)
    buffer_size: int = Field(50_000, gt=0)  # in steps; the memory budget may cut it
    buffer_init_steps: int = Field(0, ge=0)  # steps before the first update
    learning_rate: float = Field(3e-4, gt=0)
    learning_rate_schedule: Literal["constant", "linear"] = "constant"
    steps_per_update: float = Field(1.0, gt=0)
    reward_signal_steps_per_update: float | None = Field(None, gt=0)  # None: steps_per_update
    tau: float = Field(0.005, gt=0, le=1)  # how far target networks move at each blend
    n_step: int = Field(1, ge=1, le=100)  # rewards summed before bootstrapping
    save_replay_buffer: bool = False
    buffer_on_disk: bool = False  # keep observations in files instead of cutting the buffer
    prioritized_replay: bool = False
    priority_alpha: float = Field(0.6, ge=0, le=1)  # 0 samples uniformly
    priority_beta: float = Field(0.4, ge=0, le=1)  # bias correction; reaches 1 at max_steps


class SACSettings(ReplaySettings):
    init_entcoef: float = Field(1.0, gt=0)


class TD3Settings(ReplaySettings):
    """Noise is in units of half the action range."""

    learning_rate: float = Field(1e-3, gt=0)
    buffer_init_steps: int = Field(1000, ge=0)
    exploration: Literal["gaussian", "ornstein_uhlenbeck"] = "gaussian"
    exploration_noise: float = Field(0.2, ge=0)  # the standard deviation of each step's new noise
    exploration_theta: float = Field(0.15, gt=0, le=1)  # Ornstein-Uhlenbeck's pull to zero, a step
    exploration_epsilon: float = Field(0.05, ge=0, le=1)  # chance of a uniform discrete action
    random_init_steps: bool = True  # act uniformly until the first update
    action_penalty: float = Field(1e-3, ge=0)  # on squared logits and pre-tanh actions
    twin_critics: bool = True
    policy_delay: int = Field(2, ge=1)  # critic updates per actor update
    target_noise: float = Field(0.2, ge=0)
    target_noise_clip: float = Field(0.5, ge=0)


class DDPGSettings(TD3Settings):
    """TD3 without its three additions."""

    twin_critics: bool = False
    policy_delay: int = Field(1, ge=1)
    target_noise: float = Field(0.0, ge=0)


class MADDPGSettings(DDPGSettings):
    # As the scene says, everybody in a player, or each run of so many consecutive agent ids.
    groups: Literal["scene", "player"] | PositiveInt = "scene"
