"""The page on one run, or on several overlaid: verdicts first, and then charts."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from bridge.findings import Finding
from bridge.text import argument
from trainers.results.curves import Curve
from trainers.results.folder import EPISODES
from trainers.results.metrics import GROUP_REWARD, LENGTH, PART, REWARD, SCORE
from trainers.results.pages.charts import Chart, Line, grid, points_for
from trainers.results.pages.parts import card, finding, folded, page, prose, table, text, viewer
from trainers.results.stored_run import Scored, StoredRun

Group = list[StoredRun]  # runs that differ only by seed

_MOST_CHARTS = 600  # on a page
_ELO = "Self-play/ELO"
_MAIN = {
    f"{SCORE}success": "Success",
    f"{SCORE}rating": "Rating against earlier selves",
    _ELO: "Elo",
    REWARD: "Reward",
    "Exam/Score": "Score in exams",
    GROUP_REWARD: "Group reward",
    LENGTH: "Episode length",
    "Policy/Entropy": "Entropy",
}
_PARTS = "What each part of the reward pays in an episode"
_STATS, _OTHERS = "The game's stats", "Other numbers of the trainer"
_SECTIONS = {  # a tag goes to the first that it fits, and the brackets give its chart's title
    "Lessons": "Environment/Lesson Number/(.*)",
    _PARTS: f"{PART}(.*)",
    "Losses": "Losses/(.*)",
    _OTHERS: "((Policy|Self-play|Episodes|Time)/.*|Agents/Live|Is Training)",
}
_ORDER = "", _PARTS, "Lessons", "Losses", _STATS, _OTHERS
_SOUND = "nothing looks wrong"
_NOTHING_TO_SHIP = "no-updates", "no-reward", "no-episodes", "not-learning", "reward-mismatch"
_NO_VERDICT = "Its summary.json has none, or is damaged. Runs of ML-Agents are given none."
_FAILED = "It ended with an error, which was printed then. This page shows how far it came."


def runs_page(runs: Sequence[StoredRun]) -> str:
    groups = _by_settings(runs)
    behaviors = list(dict.fromkeys(name for run in runs for name in run.behaviors))
    sections = {name: _sections(groups, name, _MOST_CHARTS // len(behaviors)) for name in behaviors}
    points = points_for(it for own, _ in sections.values() for each in own.values() for it in each)
    body = list(_comparison(groups, behaviors) if len(runs) > 1 else _verdicts(runs[0]))
    for name, (own, left_out) in sections.items():
        body.append(f"<h2>{text(name)}</h2>")
        for title, charts in own.items():
            drawn = grid(charts, points)
            body.append(folded(title, drawn, title != _OTHERS) if title else drawn)
        if left_out:
            body.append(f'<p class="dim">{left_out:,} more charts are left out, for size.</p>')
    if len(runs) > 1:
        return page(f"{len(runs)} runs", "report", ", ".join(it.name for it in runs), body, True)
    (run,) = runs
    with suppress(OSError):
        body.append(viewer((run.folder.path / EPISODES).read_text("utf-8", errors="replace")))
    body.append(folded("Settings", table(["Setting", "Value"], run.settings.items())))
    details = f"{run.status}, seed {run.seed}" if run.status else "from its event files"
    return page(run.name, "report", details, body, charts=True)


def _verdicts(run: StoredRun, name: str = "") -> Iterator[str]:
    if run.status == "failed":
        yield card("error", "The run failed", _FAILED, place=name)
    for behavior in run.behaviors:
        place = ", ".join(filter(None, [name, behavior])) if len(run.behaviors) > 1 else name
        yield from _verdict(run, behavior, place)


def _verdict(run: StoredRun, behavior: str, place: str) -> Iterator[str]:
    health = run.health.get(behavior)
    if health is None:
        yield card("note", "No verdict on its health", _NO_VERDICT, place=place)
    elif _trouble(run, behavior) == _SOUND:
        yield card("good", f"Health: {_SOUND}", place=place)
    for each in health or ():
        yield finding(each._replace(behavior=place), "To try")
    model, scored = _model_to_ship(run, behavior), run.scores.get(behavior, {}).get("model")
    ship = "It is still training." if run.status == "running" else "None has shown its worth."
    if model:
        is_scored = scored and model == run.models(behavior)[0]
        ship = f"`{model}`, which scored {scored}." if is_scored else f"`{model}`"
    advice = f"<b>To try next:</b> {prose(_advice(run, health or []))}"
    scores = ", ".join(f"{name} {each}" for name, each in _scores(run, behavior).items())
    headline = f"{scores or 'No score'} in training, after {_steps_of(run, behavior):,} steps"
    yield card("note", headline, f"<b>The model to ship:</b> {prose(ship)}", advice, place=place)


def _trouble(run: StoredRun, behavior: str) -> str:
    if run.status == "failed":
        return "failed"
    if (health := run.health.get(behavior)) is None:
        return "no verdict"
    kinds = (it.kind for it in health if it.level != "note" or it.kind == "too-short")
    return ", ".join(dict.fromkeys(kinds)) or _SOUND


def _model_to_ship(run: StoredRun, behavior: str) -> str | None:
    """The latest, unless a finding names the best as better, or finds that neither is any good."""
    latest, best = run.models(behavior)
    health = run.health.get(behavior, [])
    if any(each.kind in _NOTHING_TO_SHIP and each.level != "note" for each in health):
        return None
    if best and any(Path(best).name in each.cure for each in health):
        return best
    return None if any(each.kind == "too-short" for each in health) else latest


def _curve(run: StoredRun, behavior: str, tag: str) -> Curve | None:
    """The reward is the estimator's. Before its first point, as in all of an older run, it is the
    mean of the episodes that ended."""
    curves = run.curves.get(behavior, {})
    plain, fair = curves.get(tag), curves.get(f"{SCORE}reward") if tag == REWARD else None
    if not (plain and fair):
        return fair or plain
    early = plain.steps < fair.steps[0]
    return Curve(*(np.r_[old[early], new] for old, new in zip(plain, fair, strict=True)))


def _scores(run: StoredRun, behavior: str) -> dict[str, Scored]:
    """The last point of each leading chart, with its interval if summary.json has that."""
    known, scores = run.scores.get(behavior, {}), {}
    for tag, measure, name in (
        (f"{SCORE}success", "success", run.success.get(behavior, "Success")),
        (f"{SCORE}rating", "rating", "Rating"),
        (_ELO, "", "Elo"),
        (REWARD, "reward", "Mean reward"),
    ):
        if curve := _curve(run, behavior, tag):
            scores[name] = known.get(measure) or Scored(float(curve.values[-1]))
    return scores


def _steps_of(run: StoredRun, behavior: str) -> int:
    return int(max((each.steps[-1] for each in run.curves.get(behavior, {}).values()), default=0))


def _advice(run: StoredRun, health: list[Finding]) -> str:
    path = argument(run.folder.path)
    if urgent := [it for it in health if it.cure and it.level != "note"]:
        return f"Start with the {urgent[0].level} above, `{urgent[0].kind}`."
    if run.status == "running":
        return f"To try it as it stands, write a model with `playbridge export {path}`."
    if run.status in ("stopped", "failed"):
        flags = f"--resume --run-id {argument(run.folder.run_id)}"
        return f"The run didn't reach its end. To go on, add `{flags}`."
    game = "".join(f" {argument(each)}" for each in run.game)
    command = f"playbridge evaluate {path} random --all-checkpoints{game}"
    return f"Compare its checkpoints, and random play, with `{command}`."


def _by_settings(runs: Sequence[StoredRun]) -> list[Group]:
    def is_another_seed(run: StoredRun, other: StoredRun) -> bool:
        differs = run.seed is None or run.seed != other.seed
        return bool(run.settings) and run.settings == other.settings and differs

    groups: list[Group] = []
    for run in runs:
        if fitting := [it for it in groups if all(is_another_seed(run, other) for other in it)]:
            fitting[0].append(run)
        else:
            groups.append([run])
    return groups


def _name(group: Group) -> str:
    return ", ".join(run.name for run in group)


def _comparison(groups: Sequence[Group], behaviors: Sequence[str]) -> Iterator[str]:
    runs = [run for group in groups for run in group]
    for behavior in behaviors:
        scores = {run: _scores(run, behavior) for run in runs if behavior in run.behaviors}
        names = list(dict.fromkeys(name for each in scores.values() for name in each))
        rows = []
        for run, own in scores.items():
            verdict = _trouble(run, behavior), _model_to_ship(run, behavior) or "none"
            numbers = f"{_steps_of(run, behavior):,}", *(own.get(name, "") for name in names)
            rows.append([run.name, *numbers, *verdict])
        yield table([behavior, "Steps", *names, "Health", "The model to ship"], rows)
    cards = (each for run in runs for each in _verdicts(run, run.name))
    yield folded("Each run's verdict, and what to try next", "".join(cards))
    if differing := list(_differences(groups, behaviors)):
        yield folded("The settings that differ", table(["Setting", "Value", "In"], differing), True)
    if len(groups) < len(runs):
        yield (
            '<p class="dim">Runs that differ only by seed are drawn as their mean, in a band from '
            "the lowest to the highest. One that has ended keeps its last value.</p>"
        )


def _differences(groups: Sequence[Group], behaviors: Sequence[str]) -> Iterator[list[str]]:
    """A behavior's setting is compared among the runs that have that behavior."""
    runs = [run for group in groups for run in group if run.settings]
    for key in dict.fromkeys(key for run in runs for key in run.settings):
        owners = {name for name in behaviors if key.startswith(f"{name}.")}
        having = defaultdict(list)
        for run in runs:
            if not owners or owners & {*run.behaviors}:
                having[run.settings.get(key, "-")].append(run)
        if len(having) > 1:
            yield from ([key, value, _name(group)] for value, group in having.items())


def _sections(
    groups: Sequence[Group], behavior: str, most: int
) -> tuple[dict[str, list[Chart]], int]:
    """A behavior's charts by heading, and how many more there would be."""

    def chart(title: str, tag: str, x: str = "step") -> Chart:
        lines = []
        for color, group in enumerate(groups):
            curves = filter(None, (_curve(run, behavior, tag) for run in group))
            if runs := [(it.steps if x == "step" else it.seconds, it.values) for it in curves]:
                lines.append(Line(_name(group), color, runs))
        return Chart(title, lines, x)

    tags = {tag for group in groups for run in group for tag in run.curves.get(behavior, ())}
    tags -= {f"{SCORE}reward", f"{SCORE}elo", "Exam/Rating"}
    sections: dict[str, list[Chart]] = {title: [] for title in _ORDER}
    for tag in (each for each in _MAIN if each in tags):
        sections[""].append(chart(_MAIN[tag], tag))
        if tag == REWARD:
            sections[""].append(chart("Reward against time", tag, "seconds"))
    others = sorted(tags - _MAIN.keys(), key=lambda tag: (_place(tag)[0] == _STATS, tag))
    for tag in others[:most]:
        section, title = _place(tag)
        sections[section].append(chart(title, tag))
    if len(groups) == 1 and (parts := sections[_PARTS]):
        lines = [each.lines[0]._replace(name=each.title, color=n) for n, each in enumerate(parts)]
        sections[_PARTS] = [Chart("", lines)]
    return {title: charts for title, charts in sections.items() if charts}, len(others[most:])


def _place(tag: str) -> tuple[str, str]:
    """Its section, and its title there."""
    fits = ((section, re.fullmatch(pattern, tag)) for section, pattern in _SECTIONS.items())
    return next(((section, fit[1]) for section, fit in fits if fit), (_STATS, tag))
