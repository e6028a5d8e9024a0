"""What training reads: configs, demos and recordings. Nobody's code runs."""

from pathlib import Path

from bridge import open_dataset
from trainers.config.load import load_quietly
from trainers.jobs.inspect.inspection import Inspection
from trainers.jobs.preflight import missing_inputs


def inspect_config(path: Path) -> Inspection:
    """A file that it names and that is missing only warns: paths count from where `train` runs."""
    config = load_quietly(path)
    written = config.model_dump(mode="json", exclude_unset=True)
    found = Inspection("config", config.to_data(), brief=written)
    found.warnings += [each.message for each in config.findings]
    for name, settings in {**config.behaviors, "default_settings": config.default_settings}.items():
        if settings is None:
            continue
        found.warnings += missing_inputs(name, settings, config.checkpoint_settings)
        # A bare name is looked up in the run that --initialize-from names.
        start = Path(settings.init_path or "").expanduser()
        if len(start.parts) > 1 and not start.exists():
            found.warnings.append(f"The `init_path` of {name}: there is no file at {start}.")
    if not config.every_behavior:
        found.warnings.append("The config has neither `behaviors` nor `default_settings`.")
    return found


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
