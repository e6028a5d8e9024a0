"""From what was seen to what is wrong. Each check yields its findings."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bridge import Array, InputError, open_dataset
from bridge.findings import LEVELS, Finding
from trainers.config import BehaviorSettings, RunConfig
from trainers.config.trainer_types import AUTO, CustomSettings
from trainers.jobs.doctor.playtest import Notes, Playtest
from trainers.jobs.doctor.sensor_checks import LEAST_ROWS, check_sensors
from trainers.play.scores import Spread, counted

LEAST_SAMPLES = 8  # to compare two time scales
_LEAST_T = 5.0  # Welch's t. Chance gets there in 1 of 5,000 watches with 8 samples, later far less.
_LEAST_SHARE = 0.05  # of the larger mean: a smaller difference isn't worth a word
LARGE_REWARD, TINY_REWARD, TINY_RETURN = 20.0, 1e-3, 1e-2
_LONG_EPISODE = 1000  # decisions
_LONG_SILENCE = 5.0  # seconds
_ASKING = (
    "Give each agent a Decision Requester, or call RequestDecision, and set its Behavior Type to "
    "Default. If the scene is only slow, raise --seconds."
)


class TwoScales(NamedTuple):
    """Each pair is at the scale of training, then at the other."""

    scales: tuple[float, float]
    reward: tuple[float, float]
    length: tuple[float, float]
    differs: bool

    def __str__(self) -> str:
        return "; ".join(
            f"at {scale:g}, reward {reward:.4g} and length {length:,.1f}"
            for scale, reward, length in zip(self.scales, self.reward, self.length, strict=True)
        )


def diagnose(
    playtest: Playtest, config: RunConfig, comparisons: Mapping[str, TwoScales]
) -> list[Finding]:
    """The gravest first. `config` is how the scene would be trained."""
    findings = list(_check_game(playtest, config))
    for name in playtest.notes:
        own = _check_behavior(playtest, name, config, comparisons.get(name))
        findings += [finding._replace(behavior=name) for finding in own]
    return sorted(findings, key=lambda finding: LEVELS.index(finding.level))


def can_compare(playtest: Playtest) -> bool:
    return any(len(_samples(playtest, name, math.inf)) >= LEAST_SAMPLES for name in playtest.notes)


def compare(first: Playtest, second: Playtest, scales: tuple[float, float]) -> dict[str, TwoScales]:
    """Two time scales, for each behavior that finished enough episodes at both.

    A watch misses the episodes that outlast it, so both are cut to the length of the shorter.
    """
    until = min(first.monitor.exchanges, second.monitor.exchanges)
    comparisons = {}
    for name in first.notes.keys() & second.notes.keys():
        a, b = _samples(first, name, until), _samples(second, name, until)
        if min(len(a), len(b)) < LEAST_SAMPLES:
            continue
        means = np.array([a.mean(axis=0), b.mean(axis=0)])
        error = np.sqrt(a.var(axis=0, ddof=1) / len(a) + b.var(axis=0, ddof=1) / len(b))
        least = np.maximum(_LEAST_T * error, _LEAST_SHARE * np.abs(means).max(axis=0))
        differs = bool((np.abs(means[0] - means[1]) > least + 1e-6).any())
        reward, length = map(tuple, means.T.tolist())
        comparisons[name] = TwoScales(scales, reward, length, differs)
    return comparisons


def _samples(playtest: Playtest, name: str, until: float) -> Array:
    """[samples, 2] of return and length. Episodes that end together may share a fate, as in a
    match, so their mean is one sample."""
    together = defaultdict(list)
    for life in playtest.notes[name].lives:
        if life.has_return and life.tick <= until:
            together[life.player, life.tick].append((life.total_reward, life.length))
    return np.array([np.mean(lives, axis=0) for lives in together.values()])


def _check_game(playtest: Playtest, config: RunConfig) -> Iterator[Finding]:
    monitor = playtest.monitor
    if playtest.failure or monitor.count("crash"):
        what = playtest.failure or "A player crashed or hung, and was restarted."
        cure = "Look for exceptions in the player's log, or in the editor's console."
        yield Finding("error", "game-failed", what, cure)
    if not playtest.notes:
        what = "No decisions: the game connected, but no agent asked for one."
        yield Finding("error", "no-decisions", what, _ASKING)
        return
    if monitor.silence > max(_LONG_SILENCE, monitor.seconds / 2) and not monitor.count("stop"):
        yield Finding(
            "error",
            "no-decisions",
            f"No decisions came in the last {monitor.silence:.0f} s.",
            "Unless the game was paused, its agents have stopped asking. Check that they are "
            "enabled or spawned again after an episode.",
        )
    for name in config.behaviors:
        if name not in playtest.notes:
            what = f"The config lists {name!r}, but no agent of that behavior appeared."
            yield Finding("note", "config", what, "Check the name, unless it only appears later.")


def _check_behavior(
    playtest: Playtest, name: str, config: RunConfig, comparison: TwoScales | None
) -> Iterator[Finding]:
    notes, settings = playtest.notes[name], BehaviorSettings()
    try:
        settings = config.for_behavior(name)
    except InputError as error:
        what, _, cure = str(error).partition("\n")
        yield Finding("error", "config", what, cure)
    yield from _check_demos(notes, settings)
    yield from _check_endings(playtest, name)
    if not playtest.scores[name].steps:
        what = "No decisions: its agents end episodes, but never ask for an action."
        yield Finding("error", "no-decisions", what, _ASKING)
        return
    faults, normalized = playtest.monitor.not_finite[name], settings.network_settings.normalize
    yield from check_sensors(notes.sensors, notes.reward.count, faults, normalized)
    yield from _check_actions(notes, playtest.scores[name].steps)
    if settings.policy is None:
        yield from _check_rewards(playtest, name, settings)
        yield from _check_groups(notes, settings)
    if comparison and comparison.differs:
        yield Finding(
            "warning",
            "time-scale",
            f"The score depends on the time scale: {comparison}. A policy would be trained on "
            "another game than it is shipped in.",
            "Move game logic from Update to FixedUpdate, and time it by steps, not by frames or "
            "the real clock. Until then, train with --time-scale 1.",
        )


def _check_actions(notes: Notes, decisions: int) -> Iterator[Finding]:
    if not notes.spec.continuous_size and max(notes.spec.discrete_branches, default=0) < 2:
        cure = "In Behavior Parameters, set Continuous Actions, or a branch's size to 2 or more."
        yield Finding("error", "no-actions", "Its agents have nothing to choose.", cure)
    for branch in np.flatnonzero(notes.all_masked):
        yield Finding(
            "error",
            "all-masked",
            f"Every action of branch {branch} is masked in {notes.all_masked[branch]:,} of "
            f"{decisions:,} decisions, so a forbidden one has to be taken.",
            "In WriteDiscreteActionMask, always leave a choice, such as doing nothing.",
        )


def _check_rewards(playtest: Playtest, name: str, settings: BehaviorSettings) -> Iterator[Finding]:
    notes, faults = playtest.notes[name], playtest.monitor.not_finite[name]
    broken = {place: bad for place, bad in faults.items() if isinstance(place, str)}
    for place, bad in broken.items():
        what = f"The {place} is non-finite: {bad}."
        cure = "Look for a division by zero. Training drops every episode with a NaN or infinity."
        yield Finding("error", "non-finite-reward", what, cure)
    if broken or notes.reward.count < LEAST_ROWS:
        return
    largest = max(_largest(notes.reward), _largest(notes.group_reward))
    if (stray := _largest(notes.first_reward)) > 2 * largest:
        yield Finding(
            "warning",
            "late-reward",
            f"Rewards of up to {stray:.4g} come with an episode's first decision. They follow no "
            "action, so nothing is learnt from them.",
            "Call AddReward or SetReward before EndEpisode, not after it.",
        )
    if not largest:
        helped = settings.behavioral_cloning or set(settings.reward_signals) - {"extrinsic"}
        yield Finding(
            "note" if helped else "error",
            "no-reward",
            f"No reward followed any of {notes.reward.count:,} actions.",
            "Call AddReward. If rewards are only rare, check them with a heuristic (--policy), "
            "and add a denser reward, curiosity, a curriculum or demonstrations.",
        )
        return
    if settings.auto or settings.trainer.traits.scales_rewards:
        return
    extrinsic = settings.reward_signals.get("extrinsic")
    strength = abs(extrinsic.strength) if extrinsic else 0.0
    best = max(abs(life.total_reward) for life in notes.lives)
    huge = largest * strength > LARGE_REWARD
    if huge or (0 < largest * strength < TINY_REWARD and best * strength < TINY_RETURN):
        harm = "The critic will be slow and unstable" if huge else "Exploration will outweigh them"
        yield Finding(
            "warning",
            "reward-scale",
            f"Rewards are badly scaled: the largest is {largest:.4g}. {harm}.",
            "Keep a decision's reward within -1 to 1, and an episode's near 1 or above. Or set "
            f"the `strength` of the `extrinsic` signal to {1 / largest:.1g}.",
        )


def _check_groups(notes: Notes, settings: BehaviorSettings) -> Iterator[Finding]:
    trainer = settings.trainer_type
    rewarded = _largest(notes.group_reward) > 0
    unknown = isinstance(settings.hyperparameters, CustomSettings)  # doctor runs no user's code
    sees_mates = settings.trainer.traits.groups or dict(settings.hyperparameters).get("max_mates")
    able = sees_mates or unknown or trainer == AUTO
    if notes.scene.grouped and not able:
        seen = "The scene gives a group reward" if rewarded else "Groups may earn a group reward"
        yield Finding(
            "warning",
            "group-reward",
            f"{seen}, which {trainer} would misuse: it counts as each member's own, "
            "whoever earned it, and a member that leaves early never learns of it.",
            "Set `trainer_type: poca`.",
        )


def _check_endings(playtest: Playtest, name: str) -> Iterator[Finding]:
    score, lives = playtest.scores[name], playtest.notes[name].lives
    if count := score.episodes["zero_step"]:
        yield Finding(
            "warning",
            "zero-step",
            f"{counted(count, 'zero-step episode')} ended before any decision, beside "
            f"{score.ended:,} real ones. Their rewards teach nothing.",
            "Look for agents that start on a goal or a hazard, and for EndEpisode called twice "
            "or from OnEpisodeBegin.",
        )
    if vanished := playtest.vanished(name):
        yield Finding(
            "warning",
            "vanished",
            f"{counted(len(vanished), 'agent')} vanished without a done, such as agent "
            f"{vanished[0].agent_id} after {counted(vanished[0].length, 'decision')}. "
            "Training can't tell how their episodes ended.",
            "Call EndEpisode before an agent stops asking for decisions, or changes its Behavior "
            "Type.",
        )
    if count := score.episodes["switched"]:
        what = f"Agents moved to another behavior without a done {counted(count, 'time')}."
        cure = "Call EndEpisode before changing BehaviorName, or the last reward is lost."
        yield Finding("warning", "switched", what, cure)
    if lives and not score.ended:
        longest = max(life.length for life in lives)
        sure = longest >= _LONG_EPISODE
        yield Finding(
            "warning" if sure else "note",
            "endless-episodes",
            ("Episodes never end" if sure else "No episode has ended yet")
            + f": the longest ran for {longest:,} decisions. Training shows no mean reward, and "
            "a stuck agent stays stuck.",
            "Set Max Step, or call EndEpisode. If they are only long, raise --steps and --seconds.",
        )


def _check_demos(notes: Notes, settings: BehaviorSettings) -> Iterator[Finding]:
    for path in settings.demo_paths:
        try:
            open_dataset(path).fitting(notes.spec)
        except InputError as error:
            yield Finding("error", "demo", str(error), "Correct the `demo_path` in the config.")


def _largest(values: Spread) -> float:
    return max(abs(values.low), abs(values.high)) if values.count else 0.0
