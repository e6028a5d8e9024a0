"""A whole config."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, ValidationInfo, model_validator

from bridge import InputError
from bridge.findings import Finding
from trainers.config.base import Settings, mistake, trusts_code
from trainers.config.behavior import BehaviorSettings
from trainers.config.merging import inherit
from trainers.config.numbers import Bytes
from trainers.config.parameters import ParameterSettings
from trainers.config.sections import (
    CheckpointSettings,
    DataSettings,
    EngineSection,
    EnvSettings,
    RaySettings,
    TorchSettings,
)

if TYPE_CHECKING:
    from bridge import PlayerSettings, QueueLimits, Sampler


class RunConfig(Settings):
    """Each of `behaviors` is complete: `default_settings` is already merged into it."""

    default_settings: BehaviorSettings | None = None
    behaviors: dict[str, BehaviorSettings] = Field(default_factory=dict)
    environment_parameters: dict[str, ParameterSettings] = Field(default_factory=dict)
    env_settings: EnvSettings = Field(default_factory=EnvSettings)
    engine_settings: EngineSection = Field(default_factory=EngineSection)
    checkpoint_settings: CheckpointSettings = Field(default_factory=CheckpointSettings)
    torch_settings: TorchSettings = Field(default_factory=TorchSettings)
    data_settings: DataSettings = Field(default_factory=DataSettings)
    ray_settings: RaySettings = Field(default_factory=RaySettings)
    memory_budget: Bytes | None = None
    debug: bool = False

    @cached_property
    def findings(self) -> list[Finding]:
        """What loading warned of. It is no setting, so it is neither written nor compared."""
        return []

    @property
    def every_behavior(self) -> list[BehaviorSettings]:
        """Those that are listed, and the defaults."""
        return [*self.behaviors.values(), *filter(None, [self.default_settings])]

    def for_behavior(self, name: str) -> BehaviorSettings:
        """The settings for a behavior of the scene, named without its team."""
        if found := self.behaviors.get(name, self.default_settings):
            return found
        listed = ", ".join(f"'{known}'" for known in self.behaviors) or "no behaviors"
        raise InputError(
            f"The scene has the behavior '{name}', but the config has {listed}.\n"
            "Make the name under `behaviors:` equal the agent's Behavior Name in Unity, "
            "or add `default_settings:` for all that aren't listed."
        )

    def player_settings(self, seed: int, log_folder: Path | None = None) -> "PlayerSettings":
        from bridge import EngineSettings, PlayerSettings

        env, engine = dict(self.env_settings), dict(self.engine_settings)
        del env["silence_limit"], env["max_open_bytes"]
        env |= {"env": env.pop("env_path"), "env_args": tuple(env["env_args"] or ()), "seed": seed}
        graphics = {key: engine.pop(key) for key in ("no_graphics", "no_graphics_monitor")}
        env["start_together"] = any(each.auto for each in self.every_behavior)  # it probes all
        return PlayerSettings(
            **env, **graphics, log_folder=log_folder, engine=EngineSettings(**engine)
        )

    def queue_limits(self) -> "QueueLimits":
        from bridge import QueueLimits

        return QueueLimits(self.env_settings.silence_limit, self.env_settings.max_open_bytes)

    def lesson_values(self, seed: int) -> "dict[str, list[float | Sampler]]":
        """For each environment parameter, what to send in each of its lessons."""
        values: dict[str, list[float | Sampler]] = {}
        for name, parameter in self.environment_parameters.items():
            values[name] = []
            for lesson in parameter.curriculum:
                values[name].append(lesson.value.resolve(seed % 2**31))
                seed += lesson.value.sampler_parameters.seed < 0
        return values

    def to_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    @model_validator(mode="before")
    @classmethod
    def _inherit_defaults(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, Mapping):
            return data
        blank = [key for key in cls.model_fields if data.get(key) is None]
        data = {key: value for key, value in data.items() if key not in blank}
        defaults, behaviors = data.get("default_settings"), data.get("behaviors")
        if not (isinstance(defaults, Mapping) and isinstance(behaviors, Mapping)):
            return data
        merged = {key: inherit(defaults, it, trusts_code(info)) for key, it in behaviors.items()}
        return {**data, "behaviors": merged}

    @model_validator(mode="after")
    def _lessons_can_end(self) -> Self:
        for name, parameter in self.environment_parameters.items():
            for n, lesson in enumerate(parameter.curriculum[:-1]):
                criteria = lesson.completion_criteria
                assert criteria is not None
                keys = ("environment_parameters", name, "curriculum", n, "completion_criteria")
                behavior = self.behaviors.get(criteria.behavior, self.default_settings)
                if criteria.measure == "elo" and not (behavior and behavior.self_play):
                    raise mistake(f"needs `self_play` in {criteria.behavior}", *keys, "measure")
        return self

    @model_validator(mode="after")
    def _data_has_a_learner(self) -> Self:
        able = any(it.trainer.traits.offline is not False for it in self.every_behavior)
        if self.data_settings.data and not able:
            raise mistake("needs a `trainer_type` of marwil or bc", "data_settings", "data")
        return self
