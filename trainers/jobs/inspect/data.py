"""Demos and recordings, read from end to end."""

from pathlib import Path

from bridge.recordings.dataset import open_dataset
from trainers.jobs.inspect.inspection import Inspection, row, spec_rows


def inspect_data(path: Path) -> Inspection:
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
