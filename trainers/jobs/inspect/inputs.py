"""What training reads: configs, demos and recordings. Nobody's code runs."""

from collections.abc import Iterator
from pathlib import Path

from bridge import InputError, open_dataset
from trainers.config import BehaviorSettings
from trainers.config.load import load_quietly
from trainers.jobs.inspect.inspection import Inspection
from trainers.play.policies import check_policy


def inspect_config(path: Path) -> Inspection:
    """A file that it names and that is missing only warns: paths count from where `train` runs."""
    config = load_quietly(path)
    written = config.model_dump(mode="json", exclude_unset=True)
    found = Inspection("config", config.to_data(), brief=written)
    found.warnings += [each.message for each in config.findings]
    for name, settings in {**config.behaviors, "default_settings": config.default_settings}.items():
        if settings is not None:
            found.warnings += _check_files(name, settings, config.checkpoint_settings.results_dir)
    if not config.every_behavior:
        found.warnings.append("The config has neither `behaviors` nor `default_settings`.")
    return found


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
    behaviors, problems = facts["behaviors"], facts.pop("problems")
    kind = "recording" if any(each["shards"] for each in behaviors.values()) else "demo"
    found = Inspection(kind, facts, dataset.specs, problems, brief=behaviors)
    for name, each in behaviors.items():
        if not each["transitions"]:
            found.warnings.append(f"{name!r} has no action whose outcome is known. Record more.")
    return found
