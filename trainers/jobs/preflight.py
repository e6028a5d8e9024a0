"""Mistakes that can be known before any game starts, and before the run's folder is touched."""

from pathlib import Path

from bridge import InputError, open_dataset
from bridge.files import real_path
from trainers.config import BehaviorSettings, RunConfig
from trainers.config.imports import import_object
from trainers.play.policies import check_policy, sort_teachers
from trainers.results.folder import RunFolder, earlier_path, initial_checkpoint


def check_before_launch(config: RunConfig) -> None:
    """Paths come first. Only a config that names a device, code or weights waits for torch."""
    defaults = {"default_settings": config.default_settings} if config.default_settings else {}
    behaviors = {**config.behaviors, **defaults}
    for name, behavior in behaviors.items():
        _check_inputs(name, behavior, config)
    run = config.checkpoint_settings
    has_weights = any(each.init_path or each.policy for each in behaviors.values())
    if run.inference and not (run.resume or run.initialize_from or has_weights):
        raise InputError(
            "--inference has nothing to play: no trained network would be loaded. Add --resume "
            "with the --run-id of a trained run, or --initialize-from."
        )
    checkpoints = [] if run.resume else _initial_checkpoints(config)

    if config.torch_settings.device not in (None, "cpu"):
        from trainers.run.devices import choose_device

        choose_device(config.torch_settings.device)
    for behavior in behaviors.values():
        if behavior.policy is None and behavior.network_settings.custom_network:
            import_object(behavior.network_settings.custom_network)
    for path in checkpoints:
        from trainers.mlagents.checkpoint import open_checkpoint

        open_checkpoint(path)


def _check_inputs(name: str, behavior: BehaviorSettings, config: RunConfig) -> None:
    if behavior.policy is not None:
        check_policy(behavior.policy, config.checkpoint_settings.results_dir)
    if behavior.teachers and not config.checkpoint_settings.resume:
        _check_teachers(behavior, config.checkpoint_settings.results_dir)
    for path in behavior.demo_paths:
        if not path.exists():
            raise InputError(f"The `demo_path` of {name}, {path}, doesn't exist.")
    if behavior.trainer.traits.offline and not config.data_settings.data:
        raise InputError(f"{behavior.trainer_type} learns from recordings. Add --data PATH.")


def _check_teachers(behavior: BehaviorSettings, results_dir: str) -> None:
    recordings, player = sort_teachers(behavior.teachers, results_dir)
    for path in recordings:
        open_dataset(Path(path).expanduser())
    if player:
        check_policy(player, results_dir)


def _initial_checkpoints(config: RunConfig) -> list[Path]:
    """Those that behaviors start from. Raises InputError if one is missing, or would be erased."""
    settings = config.checkpoint_settings
    earlier = earlier_path(settings)
    run = RunFolder(earlier) if earlier and earlier.is_dir() else None
    init_paths = _surely_needed(config, run)
    paths = {name: initial_checkpoint(settings, name, given) for name, given in init_paths.items()}
    forced = real_path(Path(settings.results_dir, settings.run_id))
    for name, path in paths.items():
        if path and not path.is_file():
            raise InputError(
                f"{name} is to start from {path}, and there is no such file. `init_path` names a "
                "checkpoint (.pt) or a run's folder."
            )
        if path and settings.force and real_path(path).parent.parent == forced:
            raise InputError(
                f"--force would erase {path}, the `init_path` of {name}. Choose another --run-id."
            )
    return [path for path in dict.fromkeys(paths.values()) if path]


def _surely_needed(config: RunConfig, run: RunFolder | None) -> dict[str, str | None]:
    """The `init_path` of each behavior whose checkpoint has to exist, whatever the scene holds.

    A config may list more behaviors than its scene has, so the earlier `run` may lack some.
    """
    learners = {name: it.init_path for name, it in config.behaviors.items() if it.policy is None}
    in_run = [name for name in learners if run and run.find(name).is_dir()]
    needed = {name: path for name, path in learners.items() if path or name in in_run}
    if config.default_settings is None:
        return needed or learners
    path = config.default_settings.init_path
    names_a_run = path and RunFolder(Path(path).expanduser()).behavior_folders()
    is_within_run = run and len(Path(path or "").parts) <= 1
    if not (names_a_run or is_within_run):  # in a run, the scene's behaviors decide which is read
        needed["default_settings"] = path
    return needed
