"""`train`: everything around the loop, in the order that fails soonest and starts fastest."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bridge import Collector, InputError, Players
from bridge.catalog import default_config
from trainers.config import RunConfig, load_config
from trainers.config.base import one_or_many
from trainers.config.imports import COPY_CURE, import_object
from trainers.config.load import ConfigSource, load_quietly
from trainers.jobs.preflight import check_before_launch
from trainers.mlagents.runs import back_up
from trainers.results.claims import claim
from trainers.results.folder import RunFolder
from trainers.run.callbacks import Callback
from trainers.run.interrupts import catch_interrupts

if TYPE_CHECKING:
    from trainers.learner import Learner
    from trainers.run.loop import Source

_KEPT_BY_A_RESUME = {"default_settings", "behaviors", "environment_parameters"}
_IMPORT_PATH = re.compile(r"[^'\"]:[^\\/]")  # a colon as in `net.py:Net`, not a key's or a drive's


@dataclass(frozen=True)
class Result:
    """How a run ended. All but the first field are by behavior."""

    status: str  # finished, or stopped by a signal or a callback
    folder: Path
    behaviors: dict[str, dict[str, Any]]  # as in summary.json
    models: dict[str, Path]
    learners: dict[str, Learner]


def train(
    config: ConfigSource = None,
    *,
    players: Players | None = None,
    callbacks: Sequence[Callback] = (),
    **flags: Any,
) -> Result:
    """Trains as `playbridge train` does. `flags` are its flags, such as `env=` or `max_steps=`.

    `players` replaces `env` with games of your own, and stays yours to close.
    """
    callbacks = [*callbacks, *load_callbacks(flags.pop("callback", None))]
    source = config or implied_config(flags)
    return launch(load_config(source, flags, trust_code=True), players, callbacks)


def load_callbacks(paths: str | Sequence[str] | None) -> list[Callback]:
    """Those of `--callback`. No config can name one, since a run's folder may be a stranger's."""
    callbacks = []
    for path in one_or_many(paths):
        found = import_object(path)
        try:
            callback = found() if isinstance(found, type) else found
        except Exception as error:
            raise InputError(f"--callback {path} can't be built: {error!r}") from error
        if not isinstance(callback, Callback):
            raise InputError(f"--callback {path} must be a trainers.Callback, or a subclass of it.")
        callbacks.append(callback)
    return callbacks


def implied_config(flags: Mapping[str, Any]) -> Path | dict[str, Any] | None:
    """With none given, a resumed run keeps its own, a built-in scene brings one, and any other
    game gets `auto`, as does one with a teacher."""
    run = Path(flags.get("results_dir") or "results", str(flags.get("run_id") or "ppo"))
    saved = run.expanduser() / "configuration.yaml"
    if not ((flags.get("resume") or flags.get("load")) and saved.is_file()):
        if flags.get("auto") or flags.get("data"):
            return None
        own = None if flags.get("teacher") else default_config(str(flags.get("env", "")))
        return own or {"default_settings": {"auto": True}}
    config = load_quietly(saved)
    data = config.model_dump(mode="json", include=_KEPT_BY_A_RESUME, exclude_unset=True)
    if config.default_settings and config.default_settings.auto:
        data["behaviors"] = {}  # these are the run's choices, which its checkpoints hold
    if _IMPORT_PATH.search(str([data.get("default_settings"), data.get("behaviors")])):
        data |= {"default_settings": {}, "behaviors": {}}  # the folder may be a stranger's
    return data


def launch(
    config: RunConfig,
    players: Players | None = None,
    callbacks: Sequence[Callback] = (),
    live_display: bool = False,
) -> Result:
    check_before_launch(config, own_players=players is not None)
    seed = config.env_settings.draw_seed()
    with ExitStack() as stack:
        interrupts = stack.enter_context(catch_interrupts())
        folder = stack.enter_context(claim(config.checkpoint_settings))
        if config.checkpoint_settings.resume:
            back_up(folder.path)  # before a player writes its log
        source = _open_source(config, players, folder, seed, stack)

        # Only now, so that the players start while torch loads.
        from trainers.run.loop import Run

        callbacks = [*_own_callbacks(config, seed, live_display), *callbacks]
        run = Run(config, folder, source, callbacks, seed, interrupts)
        try:
            run.play()
        except (AttributeError, TypeError) as error:  # as an outdated copy of an algorithm gives
            if any(":" in each.trainer_type for each in config.every_behavior):
                error.add_note(COPY_CURE)
            raise
    behaviors = run.behaviors
    return Result(
        run.status,
        folder.path,
        {name: behavior.report(run.findings) for name, behavior in behaviors.items()},
        {name: folder.model(name) for name in behaviors if folder.model(name).exists()},
        {name: behavior.learner for name, behavior in behaviors.items() if behavior.learner},
    )


def _own_callbacks(config: RunConfig, seed: int, live_display: bool) -> list[Callback]:
    """In the order in which they are called, but for `on_end`, which goes backwards."""
    from trainers.run.callbacks.best import BestModel
    from trainers.run.callbacks.curriculum import Curriculum
    from trainers.run.callbacks.display import Display
    from trainers.run.callbacks.exams import Exams
    from trainers.run.callbacks.health import Health
    from trainers.run.callbacks.memory import AddMemory
    from trainers.run.callbacks.ratings import Ratings
    from trainers.run.callbacks.recording import Recording
    from trainers.run.callbacks.reports import Reports
    from trainers.run.callbacks.reward_changes import RewardChanges
    from trainers.run.callbacks.rivals import Rivals
    from trainers.run.callbacks.self_play import SelfPlay
    from trainers.run.callbacks.stop_rule import StopRule

    own: list[Callback] = [Rivals(), Health(live_display), Display(live_display)]
    own += [Curriculum(config, seed), SelfPlay(seed)]
    if (data := config.data_settings).record:
        # First, so that it gets the last harvest even if another one fails on it.
        own.insert(0, Recording(data.record, data.record_max_rows, data.record_max_bytes))
    if config.ray_settings.address:
        from trainers.cluster.report import ClusterReport

        own.append(ClusterReport())
    own += [RewardChanges(), AddMemory(), BestModel(), StopRule(), Exams(), Ratings()]
    if not _only_watches(config):
        own.append(Reports())
    return own


def _only_watches(config: RunConfig) -> bool:
    """Watching a run play leaves the record of its training as it is."""
    return config.checkpoint_settings.inference and config.checkpoint_settings.resume


def _open_source(
    config: RunConfig, players: Players | None, folder: RunFolder, seed: int, stack: ExitStack
) -> Source:
    from bridge.link.pool import PlayerPool

    if config.data_settings.data:
        from trainers.run.offline import OfflineSource

        return OfflineSource(config)
    settings = config.player_settings(seed, None if _only_watches(config) else folder.logs)
    limits = config.queue_limits()
    if address := config.ray_settings.address:
        from trainers.cluster.on_ray import RayWorker, connect
        from trainers.cluster.source import Cluster

        actors = config.ray_settings.actors
        stack.enter_context(connect(address, actors))
        return stack.enter_context(closing(Cluster(RayWorker, actors, settings, limits)))
    if players is None:
        players = stack.enter_context(PlayerPool(settings))
    return Collector(players, limits)
