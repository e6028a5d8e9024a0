"""The sections that hold for a whole run. Each of their keys is also a flag."""

import re
import secrets
from pathlib import PureWindowsPath
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from trainers.config.base import Settings, Text, mistake, one_or_many, remark
from trainers.config.numbers import Bytes, Count, Positive
from trainers.config.parameters import Seed

Port = Annotated[int, Field(ge=1, le=65535)]
Limit = Annotated[int, Field(ge=-1, lt=2**31)]  # -1 is none
Count32 = Annotated[int, Field(ge=1, lt=2**31)]  # what the wire carries


class EnvSettings(Settings):
    env_path: Text | None = None
    env_args: list[str] | None = None
    base_port: Port | None = None
    editor_port: Port = 5004
    host: Text = "127.0.0.1"
    num_envs: Count = 1
    num_areas: Count32 = 1
    timeout_wait: Positive | None = None
    seed: Seed = -1
    lock_step: bool = False
    max_lifetime_restarts: Limit = 10
    restarts_rate_limit_n: Limit = 1
    restarts_rate_limit_period_s: Positive = 60.0
    silence_limit: Count = 8000
    max_open_bytes: Bytes = 256_000_000

    def draw_seed(self) -> int:
        """The given seed, or else a new one at each call."""
        return self.seed if self.seed >= 0 else secrets.randbelow(10_000)

    @model_validator(mode="after")
    def _players_fit(self) -> Self:
        if self.env_path is None and self.num_envs > 1:
            raise mistake("should be 1 with the editor. For more, name a build: --env", "num_envs")
        if self.base_port is not None and self.base_port + self.num_envs > 65536:
            raise mistake(f"leaves no room below 65536 for {self.num_envs} players", "base_port")
        return self


class EngineSection(Settings):
    width: Limit = 84
    height: Limit = 84
    quality_level: Limit = 5
    time_scale: Annotated[float, Field(gt=0, le=3.4e38)] = 20.0
    target_frame_rate: Limit = -1
    capture_frame_rate: Limit = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False


class CheckpointSettings(Settings):
    run_id: Text = "ppo"
    results_dir: Text = "results"
    initialize_from: Text | None = None
    resume: bool = False
    force: bool = False
    inference: bool = False
    checkpoint_seconds: Positive = 180.0
    load_model: bool = Field(default=False, exclude=True)
    train_model: bool = Field(default=False, exclude=True)

    @field_validator("run_id")
    @classmethod
    def _stays_inside(cls, run_id: str) -> str:
        path = PureWindowsPath(run_id)  # which splits at both kinds of slash
        if path.anchor or not path.parts or not all(part.strip(". ") for part in path.parts):
            raise ValueError("should be a folder's name. To write elsewhere, use --results-dir")
        return run_id

    @model_validator(mode="after")
    def _resume_wins(self) -> Self:
        if self.train_model:
            remark("--train (`train_model`) is obsolete: training is the default.", "note")
            self._derive("train_model", False)
        if self.load_model:
            remark("--load (`load_model`) is the old name of --resume.", "note")
            self._derive("resume", True)
            self._derive("load_model", False)
        for key, off in (("force", False), ("initialize_from", None)):
            if self.resume and getattr(self, key):
                remark(f"`{key}` is ignored, because the run resumes.", "note")
                self._derive(key, off)
        return self


class TorchSettings(Settings):
    device: str | None = None
    threads: Annotated[int, Field(ge=1, le=4096)] | None = None
    plain_torch: bool = False
    bfloat16: bool = False

    @field_validator("device")
    @classmethod
    def _looks_like_a_device(cls, device: str | None) -> str | None:
        if device is not None and not re.fullmatch(r"(cpu|cuda|mps|xpu)(:[0-9]+)?", device):
            raise ValueError("should be cpu, cuda, cuda:N, mps or xpu")
        return device


class DataSettings(Settings):
    data: Annotated[list[Text], BeforeValidator(one_or_many)] = Field(default_factory=list)
    record: Text | None = None
    record_max_rows: Count = 100_000
    record_max_bytes: Bytes = 32_000_000


class RaySettings(Settings):
    address: Text | None = None
    actors: Count = 1

    @model_validator(mode="after")
    def _actors_need_a_cluster(self) -> Self:
        if self.address is None and self.actors > 1:
            raise mistake("needs --ray-address; `local` starts Ray on this machine", "actors")
        return self
