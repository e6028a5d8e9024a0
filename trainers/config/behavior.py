"""How one behavior learns."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo

from trainers.config import trainer_types
from trainers.config.base import Settings, Text, is_true, mistake, one_or_many, trusts_code
from trainers.config.hyperparameters import Hyperparameters
from trainers.config.merging import look_up
from trainers.config.network import NetworkSettings
from trainers.config.numbers import Count, Fraction, Natural, NonNegative, Number, Positive
from trainers.config.reward_signals import RewardSignalSettings, read_signals
from trainers.config.trainer_types import AUTO, TRAINER_TYPES, TrainerType, trainer_type

_Weight = Annotated[Number, Field(ge=-1e9, le=1e9)]  # so that a reward stays a float32
_TAUGHT = AUTO, "xqc", "ppo", "poca"
_DEMO_SECTIONS = ("behavioral_cloning",), ("reward_signals", "gail")


class SelfPlaySettings(Settings):
    save_steps: Count = 20000
    team_change: Count = Field(default=0, validate_default=False)  # 5 x save_steps, unless stated
    swap_steps: Count = 2000
    window: Count = 10
    play_against_latest_model_ratio: Fraction = 0.5
    initial_elo: float = 1200.0

    @pydantic.model_validator(mode="after")
    def _default_team_change(self) -> Self:
        self._derive("team_change", self.team_change or 5 * self.save_steps)
        return self


class BehavioralCloningSettings(Settings):
    demo_path: Text
    steps: Natural = 0
    strength: NonNegative = 1.0
    samples_per_update: Natural = 0
    num_epoch: Count = 3
    batch_size: Count | None = None  # None is the trainer's

    @pydantic.field_validator("num_epoch", mode="before")
    @classmethod
    def _null_is_the_default(cls, value: Any) -> Any:
        return 3 if value is None else value  # as in ML-Agents' configuration.yaml


class EarlyStopSettings(Settings):
    target_reward: float | None = None
    patience: Count | None = None  # summary periods with no gain of more than `min_delta`
    min_delta: NonNegative = 0.0


class BehaviorSettings(Settings):
    obsolete: ClassVar = {"framework": "training always uses PyTorch"}

    trainer_type: str = "ppo"
    policy: Text | None = None
    hyperparameters: SerializeAsAny[Settings] = Field(default_factory=dict, validate_default=True)
    network_settings: NetworkSettings = Field(default_factory=NetworkSettings)
    reward_signals: Annotated[
        dict[str, SerializeAsAny[RewardSignalSettings]], BeforeValidator(read_signals)
    ] = Field(default_factory=lambda: {"extrinsic": RewardSignalSettings()})
    reward_weights: dict[str, _Weight] = Field(default_factory=dict)  # by part; the rest have 1
    max_steps: Natural = 500_000
    time_horizon: Count = 64
    summary_freq: Count = 50_000
    checkpoint_interval: Count = 500_000  # already max_steps / keep_checkpoints, if those are even
    keep_checkpoints: int = 5
    even_checkpoints: bool = False
    init_path: Text | None = None
    threaded: bool = False
    clip_outliers: bool = True
    self_play: SelfPlaySettings | None = None
    behavioral_cloning: BehavioralCloningSettings | None = None
    teachers: Annotated[list[Text], BeforeValidator(one_or_many)] = Field(default_factory=list)
    early_stop: EarlyStopSettings | None = None
    success: Text | None = None  # the game's stat that says whether the agent does its real job
    exams: bool = False  # frozen models play some episodes, and the one that does best ships
    planned_steps: Count | None = None  # it stops when it has learnt, and no sooner than this
    auto: bool = False  # the run chooses every setting that isn't written
    game_speed: Positive | None = None  # decisions a second, for `auto` to plan by
    probe_steps: Natural = 0  # played before the learner is built, to see the scene

    _trainer: TrainerType = pydantic.PrivateAttr(TRAINER_TYPES["ppo"])

    @property
    def trainer(self) -> TrainerType:
        return self._trainer

    @property
    def demo_paths(self) -> list[Path]:
        sections = *self.reward_signals.values(), self.behavioral_cloning
        paths = dict.fromkeys(dict(each).get("demo_path") for each in sections if each)
        return [Path(path).expanduser() for path in paths if path]

    def written(self) -> dict[str, Any]:
        """The keys that were given, without any default."""
        return self.model_dump(mode="json", exclude_unset=True)

    @pydantic.model_serializer(mode="wrap")
    def _keep_choices_open(
        self, serialize: pydantic.SerializerFunctionWrapHandler, info: pydantic.SerializationInfo
    ) -> Any:
        """With `auto`, a default that was saved would come back as the user's own choice."""
        return self.written() if self.auto and not info.exclude_unset else serialize(self)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _auto_either_way(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and data.get("trainer_type") == AUTO:
            return _demos_as_teachers({**data, "auto": True})
        if isinstance(data, Mapping) and is_true(data.get("auto")):
            return _demos_as_teachers({"trainer_type": AUTO, **data})
        return data

    @pydantic.field_validator("trainer_type")
    @classmethod
    def _known_trainer(cls, name: str) -> str:
        trainer_type(name)
        return name

    @pydantic.field_validator("hyperparameters", mode="before")
    @classmethod
    def _trainers_own(cls, value: Any, info: ValidationInfo) -> Any:
        if "trainer_type" not in info.data:  # it is wrong, and has its own error
            return {}
        trusted = trusts_code(info) and info.data.get("policy") is None
        return trainer_type(info.data["trainer_type"], trusted).settings.model_validate(value)

    @pydantic.model_validator(mode="after")
    def _even_checkpoints(self) -> Self:
        if self.even_checkpoints:
            if self.keep_checkpoints <= 0:
                raise mistake("needs a `keep_checkpoints` of at least 1", "even_checkpoints")
            self._derive("checkpoint_interval", max(1, self.max_steps // self.keep_checkpoints))
        return self

    @pydantic.model_validator(mode="after")
    def _parts_fit_the_trainer(self) -> Self:
        name, hyper = self.trainer_type, self.hyperparameters
        was_imported = not isinstance(hyper, trainer_types.CustomSettings)
        self._trainer = trainer_type(name, trust_code=was_imported)
        traits = self._trainer.traits
        if memory := self.network_settings.memory:
            keys = ("network_settings", "memory")
            if not traits.memory:
                *able, last = (key for key, it in TRAINER_TYPES.items() if it.traits.memory)
                raise mistake(f"doesn't work with {name}: use {', '.join(able)} or {last}", *keys)
            memory._derive("traces", traits.traces)
            written = {"batch_size", "sequence_length"} <= (
                hyper.model_fields_set | memory.model_fields_set
            )
            sized = isinstance(hyper, Hyperparameters) and (written or not self.auto)
            most = dict(hyper)["batch_size"] if sized and not traits.traces else math.inf
            if memory.sequence_length > most:
                raise mistake(f"should be at most `batch_size`, {most}", *keys, "sequence_length")
        if self.network_settings.board and name in TRAINER_TYPES and name != "soft_q":
            raise mistake(
                f"doesn't work with {name}: use auto or soft_q", "network_settings", "board"
            )
        if self.teachers and name in TRAINER_TYPES and name not in _TAUGHT:
            raise mistake(f"don't work with {name}: use --auto, xqc, ppo or poca", "teachers")
        if traits.offline:
            for key in ("self_play", "behavioral_cloning", "policy", "early_stop"):
                if getattr(self, key) is not None:
                    raise mistake(f"needs a running game, and {name} learns from `--data`", key)
            for signal in self.reward_signals.keys() - {"extrinsic"}:
                problem = f"doesn't work with {name}, which takes the recorded rewards"
                raise mistake(problem, "reward_signals", signal)
        if self.policy is not None and self.self_play is not None:
            raise mistake("needs a learner, and `policy` replaces it", "self_play")
        return self


def _demos_as_teachers(data: dict[str, Any]) -> dict[str, Any]:
    """With `auto`, a teacher replaces `behavioral_cloning`, and joins `gail`."""
    cloning, gail = (look_up(data, (*keys, "demo_path")) for keys in _DEMO_SECTIONS)
    paths = [path for path in (cloning, gail) if path and isinstance(path, str)]
    if not (paths and data["trainer_type"] in _TAUGHT):
        return data
    if cloning in paths:
        del data["behavioral_cloning"]
    given = one_or_many(data.get("teachers"))
    return data | {"teachers": given + [path for path in dict.fromkeys(paths) if path not in given]}
