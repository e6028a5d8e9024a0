"""Which players to run, and how patient to be with them."""

from dataclasses import dataclass
from pathlib import Path

from bridge.wire.channels import EngineSettings

BUILD_TIMEOUT = 60.0  # seconds, as in stock


@dataclass(frozen=True)
class PlayerSettings:
    """Names and defaults are stock's, except that ports are free ones and the editor may idle."""

    env: str | None = None  # a build's path, or builtin:, gym: or pettingzoo:; None is the editor
    env_args: tuple[str, ...] = ()
    num_envs: int = 1
    num_areas: int = 1
    base_port: int | None = None  # player n dials base_port + n; None takes free ports
    editor_port: int = 5004  # 0 takes a free one
    host: str = "127.0.0.1"  # anything but loopback lets other machines in, and warns
    seed: int = 0  # player n gets seed + n
    first_player: int = 0  # players are numbered from here
    no_graphics: bool = False
    no_graphics_monitor: bool = False  # only player 0 renders
    timeout_wait: float | None = None  # None: BUILD_TIMEOUT for builds, never for the editor
    lock_step: bool = False  # wait for every player at each step, so that a seed repeats a run
    start_together: bool = False  # wait for every player at the first step
    max_lifetime_restarts: int = 10  # per player; -1 for no limit
    restarts_rate_limit_n: int = 1  # per player and period; -1 for no limit
    restarts_rate_limit_period_s: float = 60
    log_folder: Path | None = None  # for Player-<n>.log; None is a temporary folder
    engine: EngineSettings | None = None  # None leaves the game's own settings alone

    @property
    def patience(self) -> float | None:
        """How many seconds a player may keep us waiting. None is for ever."""
        if self.timeout_wait is None and self.env is not None:
            return BUILD_TIMEOUT
        return self.timeout_wait
