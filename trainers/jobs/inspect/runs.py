"""Runs and their checkpoints. Nothing here writes, so a run may be training meanwhile."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from bridge.errors import InputError
from bridge.specs import spec_facts
from trainers.jobs.inspect.inspection import Inspection, row, spec_rows
from trainers.jobs.inspect.models import inspect_model
from trainers.play.models import is_stock_run, latest_model
from trainers.results.folder import LATEST, RunFolder


def inspect_checkpoint(path: Path) -> Inspection:
    import torch

    from trainers.results.checkpoints import Checkpoint

    saved = Checkpoint.read(path)
    spec, reward = saved.spec, saved.metrics.get("mean_reward")
    trainer = saved.trainer_type if saved.kind else None
    facts = {
        "behavior": spec.name,
        "trainer_type": trainer,
        "training_steps": saved.step,
        "updates": saved.updates,
        "mean_reward": reward,
        **spec_facts(spec),
        "network_settings": saved.network,
    }
    found = Inspection("checkpoint", facts, [spec.name, *spec_rows(spec)], {spec.name: spec})
    found.lines += [
        row("trainer", trainer or "none: it played a given policy"),
        row("progress", f"{saved.step:,} steps, {saved.updates:,} updates"),
        row("mean reward", "none yet" if reward is None else f"{reward:.4g}"),
    ]
    if custom := saved.network.get("custom_network"):
        found.lines.append(row("own network", custom))
    for name, weights in saved.learner.items():
        if name.startswith("actor.") and torch.is_tensor(weights) and weights.isnan().any():
            found.problems.append(f"{path} has a NaN in {name}. Go back to a numbered checkpoint.")
            break
    return found


def inspect_run(path: Path) -> Inspection:
    found = Inspection("run", {"status": None, "behaviors": {}})
    summary = _read_summary(path / "summary.json", found)
    if "status" in summary:
        found.facts |= {"status": summary["status"], "seed": summary.get("seed")}
        found.lines.append(row("last status", f"{summary['status']}, seed {summary.get('seed')}"))
    if stock := is_stock_run(path):
        found.warnings.append("This run is ML-Agents'. Its models can play, but it can't resume.")
    for home in RunFolder(path).behavior_folders():
        _add_behavior(home, found, read_checkpoint=not stock)
        _add_health(summary, found)
    return found


def _add_behavior(home: Path, run: Inspection, read_checkpoint: bool) -> None:
    own = Inspection("checkpoint", lines=[home.name])
    try:
        own = inspect_checkpoint(home / LATEST) if read_checkpoint else own
    except InputError as error:
        own.problems.append(str(error))
    model = latest_model(home)
    kept = sorted((each.name for each in home.glob("*.pt")), key=lambda name: (len(name), name))
    own.facts |= {"checkpoints": kept, "model": str(model) if model.is_file() else None}
    own.lines.append(row("checkpoints", ", ".join(kept) or "none"))
    if model.is_file():
        try:
            checked = inspect_model(model, next(iter(own.specs.values()), None))
            problems = [f"{model}: {problem}" for problem in checked.problems]
            if not own.specs and checked.specs:  # without a checkpoint, the model tells the shapes
                [spec] = checked.specs.values()
                own.specs = {home.name: spec}
                own.facts |= spec_facts(spec)
                own.lines[1:1] = spec_rows(spec)
        except InputError as error:
            problems = [str(error)]
        verdict = "fails" if problems else "passes"
        own.lines.append(row("model", f"{model.name} {verdict} the loader checks"))
        own.problems += problems
    elif own.facts.get("trainer_type") and own.facts["training_steps"]:
        run.warnings.append(f"{model} is missing. `playbridge export` writes it.")
    run.facts["behaviors"][own.facts.get("behavior", home.name)] = own.facts
    run.lines += own.lines
    run.specs |= own.specs
    run.problems += own.problems


def _add_health(summary: dict[str, Any], run: Inspection) -> None:
    """Of the behavior that was added last."""
    name, facts = list(run.facts["behaviors"].items())[-1]
    with suppress(KeyError, TypeError):  # an older run has none
        health = summary["behaviors"][name]["health"]
        lines = [f"{each['level']} ({each['kind']}). {each['message']}" for each in health]
        run.lines += [row("health", line) for line in lines or ["nothing looks wrong"]]
        facts["health"] = health


def _read_summary(path: Path, run: Inspection) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError):
        run.warnings.append(f"{path} is damaged. Resuming the run writes it again.")
        return {}
