"""What training reads: configs, demos and recordings. Nobody's code runs."""

from collections.abc import Iterator
from pathlib import Path

from bridge import InputError, open_dataset
from trainers.config import BehaviorSettings, load_config
from trainers.jobs.inspect.inspection import Inspection, row, spec_rows
from trainers.play.policies import check_policy


def inspect_config(path: Path) -> Inspection:
    """A file that it names and that is missing only warns: paths count from where `train` runs."""
    config = load_config(path)
    found = Inspection("config", config.to_data())
    behaviors = {**config.behaviors, "default_settings": config.default_settings}
    for name, settings in behaviors.items():
        if settings is not None:
            found.lines += [name, *_rows(settings)]
            found.warnings += _check_files(name, settings, config.checkpoint_settings.results_dir)
    if not found.lines:
        found.warnings.append("The config has neither `behaviors` nor `default_settings`.")
    for name, parameter in config.environment_parameters.items():
        lessons = [lesson.name for lesson in parameter.curriculum]
        found.lines.append(f"Environment parameter {name}")
        if len(lessons) > 1:
            found.lines.append(row("lessons", ", ".join(lessons)))
    return found


def _rows(settings: BehaviorSettings) -> Iterator[str]:
    if settings.policy is not None:
        yield row("policy", f"{settings.policy}, which doesn't learn")
        return
    network = settings.network_settings
    traits = [f"{network.num_layers} x {network.hidden_units} units"]
    if network.normalize:
        traits.append("normalized")
    if network.memory:
        traits.append(f"memory {network.lstm.memory_size}" if network.lstm else "memory")
    if network.custom_network:
        traits.append(network.custom_network)
    parts = [key for key in ("self_play", "behavioral_cloning") if getattr(settings, key)]
    values = settings.hyperparameters.model_dump(mode="json")
    main = [key for key in ("batch_size", "buffer_size", "learning_rate") if key in values]
    signals = settings.reward_signals.items()
    yield row("trainer", ", ".join([settings.trainer_type, *parts]))
    yield row("max_steps", f"{settings.max_steps:,}")
    yield row("updates", ", ".join(f"{key} {values[key]}" for key in main) or "its own")
    yield row("network", ", ".join(traits))
    yield row("rewards", ", ".join(f"{k} x {s.strength:g} (gamma {s.gamma:g})" for k, s in signals))


def _check_files(name: str, settings: BehaviorSettings, results_dir: str) -> Iterator[str]:
    for path in settings.demo_paths:
        try:
            yield from open_dataset(path).problems
        except InputError as error:
            yield f"The `demo_path` of {name}: {error}"
    if settings.policy is not None:
        try:
            check_policy(settings.policy, results_dir)
        except InputError as error:
            yield f"The `policy` of {name}: {error}"
    # A bare name is looked up in the run that --initialize-from names.
    path = Path(settings.init_path or "").expanduser()
    if len(path.parts) > 1 and not path.exists():
        yield f"The `init_path` of {name}: there is no file at {path}."


def inspect_data(path: Path) -> Inspection:
    """Reads it from end to end."""
    dataset = open_dataset(path)
    facts = dataset.describe()
    recorded = any(each["shards"] for each in facts["behaviors"].values())
    kind = "recording" if recorded else "demo"
    found = Inspection(kind, facts, specs=dataset.specs, problems=facts.pop("problems"))
    for name, each in facts["behaviors"].items():
        endings = ", ".join(f"{count:,} {how}" for how, count in each["episodes"].items() if count)
        files = {"demos": len(each["demos"]), "shards": each["shards"]}
        found.lines += [
            name,
            *spec_rows(dataset.specs[name]),
            row("files", ", ".join(f"{sort}: {count:,}" for sort, count in files.items() if count)),
            row("steps", f"{each['steps']:,}, of which {each['transitions']:,} have an outcome"),
            row("episodes", endings or "none ends"),
        ]
        if each["mean_reward"] is not None:
            found.lines.append(row("mean reward", f"{each['mean_reward']:.4g} in whole episodes"))
        if not each["transitions"]:
            found.warnings.append(f"{name!r} has no action whose outcome is known. Record more.")
    return found
