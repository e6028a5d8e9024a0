"""Mistakes that can be known before any game starts, and before the run's folder is touched."""

from collections.abc import Iterator
from pathlib import Path

from bridge import InputError, open_dataset
from bridge.files import real_path
from trainers.config import BehaviorSettings, RunConfig
from trainers.config.imports import import_object
from trainers.config.sections import CheckpointSettings
from trainers.play.policies import check_policy, sort_teachers
from trainers.results.folder import NotInRunError, earlier_path, initial_checkpoint


def check_before_launch(config: RunConfig, own_players: bool) -> None:
    """Paths come first. Only a config that names a device, code or weights waits for torch."""
    if config.ray_settings.address and config.data_settings.data:
        raise InputError("With --data nothing is played, so leave out --ray-address.")
    if config.ray_settings.address and (own_players or config.env_settings.env_path is None):
        raise InputError(
            "--ray-address needs --env: each actor launches its own players, and can't use the "
            "editor or players of this process."
        )
    defaults = {"default_settings": config.default_settings} if config.default_settings else {}
    behaviors = {**config.behaviors, **defaults}
    run = config.checkpoint_settings
    for name, behavior in behaviors.items():
        if missing := [*missing_inputs(name, behavior, run)]:
            raise InputError("\n".join(missing))
        if behavior.trainer.traits.offline and not config.data_settings.data:
            raise InputError(f"{behavior.trainer_type} learns from recordings. Add --data PATH.")
    has_weights = any(each.init_path or each.policy for each in behaviors.values())
    if run.inference and not (run.resume or run.initialize_from or has_weights):
        raise InputError(
            "--inference has nothing to play: no trained network would be loaded. Add --resume "
            "with the --run-id of a trained run, or --initialize-from."
        )
    checkpoints = [] if run.resume else _initial_checkpoints(config, behaviors)

    if config.torch_settings.device not in (None, "cpu"):
        from trainers.run.devices import choose_device

        choose_device(config.torch_settings.device)
    for behavior in behaviors.values():
        if behavior.policy is None and behavior.network_settings.custom_network:
            import_object(behavior.network_settings.custom_network)
    for path in checkpoints:
        from trainers.mlagents.checkpoint import open_checkpoint

        open_checkpoint(path)


def missing_inputs(name: str, behavior: BehaviorSettings, run: CheckpointSettings) -> Iterator[str]:
    """A line for each demo, teacher or policy that isn't there. Nobody's code runs."""
    for path in behavior.demo_paths:
        if not path.exists():
            yield f"The `demo_path` of {name}, {path}, doesn't exist."
    try:
        recordings, player = sort_teachers([] if run.resume else behavior.teachers, run.results_dir)
        for recording in recordings:
            open_dataset(Path(recording).expanduser())
        for policy in filter(None, [player, behavior.policy]):
            check_policy(policy, run.results_dir)
    except InputError as error:
        yield str(error)


def _initial_checkpoints(config: RunConfig, behaviors: dict[str, BehaviorSettings]) -> list[Path]:
    """Those that behaviors start from. Raises InputError if one is missing, or would be erased.

    The scene decides which behaviors there are, so an earlier run may lack some of the config's.
    """
    settings, paths, absences = config.checkpoint_settings, {}, []
    for name, behavior in behaviors.items():
        try:
            if behavior.policy is None:
                paths[name] = initial_checkpoint(settings, name, behavior.init_path)
        except NotInRunError as error:
            if behavior.init_path and name in config.behaviors:
                raise
            absences.append(error)
    if absences and not (paths or config.default_settings):
        raise absences[0]
    for name, path in paths.items():
        if path and not path.is_file():
            raise InputError(
                f"{name} is to start from {path}, and there is no such file. `init_path` names a "
                "checkpoint (.pt) or a run's folder."
            )
    given = [Path(each.init_path).expanduser() for each in behaviors.values() if each.init_path]
    for path in filter(None, [earlier_path(settings), *paths.values(), *given]):
        run = real_path(path) if path.is_dir() else real_path(path).parent.parent
        if settings.force and run == real_path(Path(settings.results_dir, settings.run_id)):
            cure = "Choose another --run-id."
            raise InputError(f"--force would erase {path}, which this run starts from. {cure}")
    return [path for path in dict.fromkeys(paths.values()) if path]
