"""From a scene's statistics to settings. No rule may depend on a name, or read the clock."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bridge import InputError
from bridge.text import printable
from trainers.algorithms.xqc import XQC
from trainers.auto.boards import find_board
from trainers.auto.pace import SHORT_RUN, USUAL_SPEED, update_seconds, updates_per_step
from trainers.auto.scene import LEAST_STEPS, SceneStatistics, sees_grids_around_it
from trainers.buffers import replay_need, rollout_need
from trainers.config import (
    BehaviorSettings,
    NetworkSettings,
    PPOSettings,
    ReplaySettings,
    SoftQSettings,
    XQCSettings,
    load_config,
)
from trainers.config.hyperparameters import ONLY_PPO, ONLY_XQC, n_step_for
from trainers.config.imports import import_object
from trainers.config.merging import merge
from trainers.config.network import BoardSettings
from trainers.config.trainer_types import AUTO, Traits, trainer_type
from trainers.learning.teacher import input_dropout

Value = TypeVar("Value")

MOST_PERIOD = 64  # steps for an update, beyond which replay wouldn't show each step even once
BATCH, SMALL_BATCH, SLOW_UPDATE = 128, 64, 0.02  # the small one where updates take so many seconds
LEAST_BATCH, LEAST_BUFFER = 8, 100  # however little memory there is
MOST_MATES, FEW_VALUES = 16, 32
MOST_REPLAY_BYTES = 800_000_000
_WAYS_TO_ACT = {"deterministic", "export_noise", "export_greedy"}
_NOT_INHERITED = {"memory", "board", "custom_network", *_WAYS_TO_ACT}
_IMAGE_ENCODERS = (20, "simple"), (3, "board"), (0, "fully_connected")  # by their least side


class Earlier(NamedTuple):
    """The checkpoint that a run starts from."""

    network: Mapping[str, Any]
    on_policy: bool  # whether its actor is of PPO's kind


class Choices:
    """The settings that we would give a behavior. What its user wrote goes over them."""

    def __init__(self, settings: BehaviorSettings) -> None:
        self.chosen: dict[str, Any] = {}
        self.steps = 0  # of the run that they are planned for
        self.reasons: list[str] = []
        self.settings, self._written = settings, _written(settings)
        self.written_batch: int = self._written.get("hyperparameters", {}).get("batch_size", 0)

    def pick(self, key: str, value: Value) -> Value:
        """Chooses for a dotted key, unless that has been done. Returns the value that counts."""
        *sections, last = key.split(".")
        ours, theirs = self.chosen, self._written
        for section in sections:
            ours, theirs = ours.setdefault(section, {}), theirs.get(section) or {}
        counting: Value = theirs.get(last, ours.setdefault(last, value))
        return counting

    def draft(self, name: str) -> BehaviorSettings:
        """The settings as they stand."""
        return with_choices(name, self.settings, self.chosen)

    def account(self, scene: SceneStatistics) -> str:
        """What was chosen and why, for the console."""
        first, *rest = self.reasons
        seen = f"After {scene.steps:,} steps, " if scene.steps else ""
        return "\n  ".join([f"{seen}{printable(scene.spec.name)} gets {first}", *rest])


def with_choices(
    name: str, settings: BehaviorSettings, chosen: Mapping[str, Any]
) -> BehaviorSettings:
    """Complete settings, which need `auto` no more."""
    data = merge(chosen, _written(settings))
    return load_config({"behaviors": {name: data}}, trust_code=True).behaviors[name]


def _written(settings: BehaviorSettings) -> dict[str, Any]:
    open_keys = {"auto", "game_speed"}  # the choices hold the speed that they were made for
    if settings.trainer_type == AUTO:
        open_keys.add("trainer_type")
    return {key: value for key, value in settings.written().items() if key not in open_keys}


def choose(
    scene: SceneStatistics,
    settings: BehaviorSettings,
    earlier: Earlier | None = None,
    memory_budget: float = math.inf,
) -> Choices:
    choices = Choices(settings)
    speed = choices.pick("game_speed", settings.game_speed or scene.speed or USUAL_SPEED)
    choices.pick("probe_steps", scene.steps)
    board = _board(scene, settings, earlier)
    trainer, why = _trainer(scene, settings, earlier, speed, board)
    choices.reasons.append(f"{choices.pick('trainer_type', trainer)}, {why}.")
    if board:
        choices.pick("network_settings.board", board.model_dump())
        choices.reasons.append(f"Its board has {board}")

    kind = trainer_type(trainer, trust_code=True)
    steps = choices.steps = _length(scene, settings, choices, kind.traits)
    _network(scene, choices, earlier, kind.traits)
    if issubclass(kind.settings, XQCSettings | SoftQSettings):
        gamma = _gamma_and_rivals(scene, choices)
        if issubclass(kind.settings, XQCSettings):
            _xqc(scene, choices, gamma, taught=bool(earlier or settings.teachers))
    if issubclass(kind.settings, ReplaySettings):
        replay_bytes = min(MOST_REPLAY_BYTES, memory_budget / 2)
        _replay(scene, choices, import_object(kind.learner), speed, replay_bytes)
    # After the sizes, which would otherwise make room for far more mates than most groups have.
    if issubclass(kind.settings, XQCSettings) and scene.grouped:
        choices.pick("hyperparameters.max_mates", MOST_MATES)
        choices.reasons.append("Its agents are in groups, so the critics see their mates.")
    if not kind.traits.scales_rewards:
        _rewards(scene, settings, choices)
    if issubclass(kind.settings, PPOSettings):
        _ppo(scene, choices, memory_budget)
    if settings.self_play:
        period = int(np.clip(_round(steps / 20), 2000, 100_000))
        period = choices.pick("self_play.save_steps", period)
        choices.pick("self_play.swap_steps", max(period // 2, 1))
        choices.pick("self_play.team_change", 4 * period)
    return choices


def _board(
    scene: SceneStatistics, settings: BehaviorSettings, earlier: Earlier | None
) -> BoardSettings | None:
    """One that the config states or the earlier model plays on. Or else one that the scene has, if
    soft Q-learning can do all that the config asks for."""
    spec, network = scene.spec, settings.network_settings
    if spec.continuous_size or len(spec.discrete_branches) != 1:
        return network.board  # which its network refuses
    is_open = settings.trainer_type in (AUTO, "soft_q") and "board" not in network.model_fields_set
    kept = earlier.network.get("board") if earlier and is_open else None
    if (network.board or kept) and (settings.teachers or network.memory):
        raise InputError(
            f"{spec.name!r} has a `board`, whose learner takes neither a teacher nor `memory`. "
            "Leave those out, or set `board: null` under `network_settings`."
        )
    if network.board:
        return find_board(scene, network.board.model_dump(exclude_unset=True)) or network.board
    asks_for_more = (
        settings.hyperparameters.model_fields_set - SoftQSettings.model_fields.keys()
        or "vis_encode_type" in network.model_fields_set
        or settings.reward_signals.keys() != {"extrinsic"}
        or any([settings.teachers, network.memory, network.custom_network])
    )
    if not is_open or asks_for_more or scene.grouped or (earlier and not kept):
        return None
    return BoardSettings(**kept) if kept else find_board(scene, {})


def _trainer(
    scene: SceneStatistics,
    settings: BehaviorSettings,
    earlier: Earlier | None,
    speed: float,
    board: BoardSettings | None,
) -> tuple[str, str]:
    keys = settings.hyperparameters.model_fields_set
    memory = _earlier_memory(earlier, settings)
    groups = scene.grouped and not dict(settings.hyperparameters).get("shared_critic")
    on_policy = "poca" if groups else "ppo"
    if settings.trainer_type != AUTO:
        return settings.trainer_type, "as the config says"
    if board:
        return "soft_q", "since it plays on a board"
    if theirs := sorted(keys & ONLY_XQC):
        return "xqc", f"since the config sets {theirs[0]}"
    if theirs := sorted(keys & ONLY_PPO):
        return on_policy, f"since the config sets {theirs[0]}"
    if memory and not memory.get("traces"):
        return on_policy, "to keep the LSTM of the model that it starts from"
    if earlier and earlier.on_policy:
        return on_policy, "to suit the model that it starts from"
    if not _xqc_keeps_up(scene, settings, speed):
        return on_policy, f"since XQC couldn't keep up with {speed:,g} decisions a second"
    return "xqc", "which needs the fewest steps"


def _xqc_keeps_up(scene: SceneStatistics, settings: BehaviorSettings, speed: float) -> bool:
    steps = settings.max_steps if "max_steps" in settings.model_fields_set else 2 * SHORT_RUN
    cost = XQC.update_cost(scene.spec, NetworkSettings(**_usual_network(scene)))
    seconds = update_seconds(SMALL_BATCH * cost)
    return updates_per_step(seconds, speed, max(steps, SHORT_RUN)) >= 1 / MOST_PERIOD


def _length(
    scene: SceneStatistics, settings: BehaviorSettings, choices: Choices, traits: Traits
) -> int:
    """With no `max_steps` it plans for a short run, and goes on from there while it gains."""
    steps, checkpoints = settings.max_steps, 5
    if "max_steps" not in settings.model_fields_set and not traits.offline:
        steps, checkpoints = choices.pick("planned_steps", _least_steps(scene, traits.on_policy)), 1
        choices.pick("max_steps", 100 * steps)
        choices.reasons.append(f"It stops when it has learnt, after {steps:,} steps at least.")
    choices.pick("exams", not (settings.self_play or traits.offline))
    choices.pick("summary_freq", int(np.clip(_round(steps / 20), 1000, 50_000)))
    choices.pick("checkpoint_interval", int(np.clip(_round(steps / checkpoints), 10_000, 500_000)))
    return steps


def _least_steps(scene: SceneStatistics, on_policy: bool) -> int:
    """Before these, a score that stands still says little. Long episodes need more, and so do many
    joints, a crowd, and rivals that have to improve together."""
    by_episodes = np.clip(100 * scene.episode_length, 15_000, 35_000)
    by_joints = min(10_000 * scene.spec.continuous_size, 80_000)
    to_learn = max(by_episodes, by_joints, 60_000 if scene.has_rivals else 0)
    return int(_round(max(to_learn * (10 if on_policy else 1), 300 * scene.agents), digits=2))


def _earlier_memory(earlier: Earlier | None, settings: BehaviorSettings) -> dict[str, int] | None:
    """That of the model that the run starts from, unless the config has `memory: null`."""
    network = settings.network_settings
    turned_off = "memory" in network.model_fields_set and network.memory is None
    return earlier.network.get("memory") if earlier and not turned_off else None


def _usual_network(scene: SceneStatistics) -> dict[str, Any]:
    spec = scene.spec
    network: dict[str, Any] = {
        "normalize": True,
        "layer_norm": True,
        "hidden_units": 256 if spec.continuous_size > 24 else 128,
        "num_layers": 2,
        "goal_conditioning_type": "none",
        "entity_encode_type": "pooling",
        "export_noise": False,
    }
    if sides := [min(sensor.shape[1:]) for sensor in spec.sensors if sensor.is_image]:
        by_size = next(it for least, it in _IMAGE_ENCODERS if min(sides) >= least)
        network["vis_encode_type"] = "grid" if sees_grids_around_it(scene) else by_size
    return network


def _network(
    scene: SceneStatistics, choices: Choices, earlier: Earlier | None, traits: Traits
) -> None:
    """A run that starts from weights keeps the network that they are for, but not its code."""
    settings, network = choices.settings, _usual_network(scene)
    if not earlier and traits.traces and _sees_others_as_few_values(scene):
        network["fourier_frequency"] = 2.0
    if earlier:
        network |= {key: it for key, it in earlier.network.items() if key not in _NOT_INHERITED}
    memory = _earlier_memory(earlier, settings) if traits.memory else None
    if settings.network_settings.memory and not memory:
        length = 2 ** math.ceil(math.log2(np.clip(1.25 * scene.episode_length, 8, 64)))
        memory = {"sequence_length": length, "memory_size": 128}
    if memory:
        length = min(memory["sequence_length"], choices.written_batch or memory["sequence_length"])
        network |= {"memory.sequence_length": length, "memory.memory_size": memory["memory_size"]}
    for key, value in network.items():
        choices.pick(f"network_settings.{key}", value)


def _sees_others_as_few_values(scene: SceneStatistics) -> bool:
    """Play with others turns on small differences of place. The waves that show those triple the
    inputs, and the first packages can't compute them."""
    spec = scene.spec
    are_vectors = all(len(sensor.shape) == 1 for sensor in spec.sensors)
    are_few = are_vectors and sum(sensor.shape[0] for sensor in spec.sensors) <= FEW_VALUES
    return (
        (scene.grouped or scene.has_rivals) and are_few and not spec.unity_package.startswith("1.")
    )


def _replay(
    scene: SceneStatistics, choices: Choices, learner: type, speed: float, replay_bytes: float
) -> None:
    """A `learner` that doesn't declare what an update costs is taken to be like XQC."""
    spec, pick, draft = scene.spec, choices.pick, choices.draft(scene.spec.name)
    cost = getattr(learner, "update_cost", XQC.update_cost)(spec, draft.network_settings)
    if hasattr(draft.hyperparameters, "max_mates") and (mates := min(scene.mates, MOST_MATES)):
        cost += mates * cost // 3  # each takes the forward passes again
    memory_need = getattr(learner, "memory_need", replay_need)

    def fits(batch: int, rows: int) -> bool:
        sizes = draft.hyperparameters.model_copy(update={"batch_size": batch, "buffer_size": rows})
        need: int = memory_need(spec, draft.model_copy(update={"hyperparameters": sizes}))
        return need <= replay_bytes

    batch = SMALL_BATCH if update_seconds(BATCH * cost) > SLOW_UPDATE else BATCH
    lstm = draft.network_settings.lstm
    least_batch = max(LEAST_BATCH, lstm.sequence_length if lstm else 1)
    while batch // 2 >= least_batch and not fits(batch, LEAST_BUFFER):
        batch //= 2
    batch = pick("hyperparameters.batch_size", batch)
    sizes = [digit * 10**power for power in range(2, 6) for digit in range(2, 11)]
    fitting = sizes[: bisect_left(sizes, True, key=lambda rows: not fits(batch, rows))]
    pick("hyperparameters.buffer_size", max(fitting, default=LEAST_BUFFER))

    steps, seconds = choices.steps, update_seconds(batch * cost)
    planned = _round(1 / updates_per_step(seconds, speed, steps), digits=2)
    period = pick("hyperparameters.steps_per_update", planned)
    # Only a guess gives way to the clock, and not where the game is meant to wait.
    is_guess = period == planned and not choices.settings.game_speed
    pick("hyperparameters.keeps_pace", is_guess and speed * seconds < 1.5 * period)
    choices.reasons.append(
        f"An update for every {period:g} steps, in a run of {steps:,} at {speed:,g} a second."
    )
    pick("hyperparameters.buffer_init_steps", min(steps // 10, LEAST_STEPS))
    pick("hyperparameters.save_replay_buffer", True)
    pick("threaded", True)


def _xqc(scene: SceneStatistics, choices: Choices, gamma: float, taught: bool) -> None:
    pick = choices.pick
    at_random = int(min(_round(100 * scene.episode_length), choices.steps // 12, 10_000))
    pick("hyperparameters.random_steps", 0 if taught else at_random)
    if scene.has_rivals:
        pick("hyperparameters.target_deviation", 0.25)  # so that it meets more ways to play
    if scene.grouped:
        pick("hyperparameters.target_entropy_share", 0.5)
    # An equal rival can be beaten from the start, and a group's success may be the mates' doing.
    pick("hyperparameters.novelty", 0.0 if scene.has_rivals else 0.02)
    pick("hyperparameters.success_share", 0.0 if scene.has_rivals or scene.grouped else 0.25)
    values = sum(math.prod(sensor.shape) for sensor in scene.spec.sensors)
    pick("hyperparameters.input_dropout", input_dropout(values))
    pick("hyperparameters.n_step", n_step_for(gamma, scene.spec.continuous_size > 0))


def _gamma_and_rivals(scene: SceneStatistics, choices: Choices) -> float:
    """Gives the most that gamma can be."""
    settings = choices.settings
    extrinsic = settings.reward_signals.get("extrinsic")
    given = extrinsic is None or "gamma" in extrinsic.model_fields_set
    if adapts := choices.pick("hyperparameters.adaptive_gamma", not given):
        most = f" up to {extrinsic.gamma:g}" if extrinsic else ""
        choices.reasons.append(f"Gamma follows the episodes, and rises with experience{most}.")
    if scene.has_rivals:
        choices.pick("hyperparameters.stays_mixed", True)
        advice = "It would learn faster without `self_play`, from both sides' play."
        choices.reasons.append(advice if settings.self_play else "Both sides learn as they play.")
    return extrinsic.gamma if extrinsic and not adapts else 1.0


def _rewards(scene: SceneStatistics, settings: BehaviorSettings, choices: Choices) -> None:
    """For a trainer that doesn't find these as it learns."""
    if "extrinsic" not in settings.reward_signals:
        return
    length = scene.episode_length  # of poor play, so there is room for longer ones
    horizon = float(np.clip(_round(min(4 * length, 100)), 20, 100))
    gamma = choices.pick("reward_signals.extrinsic.gamma", round(1 - 1 / horizon, 3))
    seen = f"episodes of about {length:.0f} decisions" if scene.episodes else "long episodes"
    choices.reasons.append(f"Gamma is {gamma:g}, for {seen}.")

    # Beside other signals, a strength also says how much each one counts.
    sizes, alone = np.abs(scene.rewards), len(settings.reward_signals) == 1
    if alone and sizes.any():
        size = max(np.quantile(sizes[sizes > 0], 0.99), sizes.mean() * min(length, horizon) / 10)
        if size > 5 or (size < 0.01 and sizes.std() > 0):  # or it may be a mere cost of time
            strength = choices.pick("reward_signals.extrinsic.strength", _round(1 / size))
            choices.reasons.append(f"Rewards reach about {size:.2g}, and count {strength:g} times.")


def _ppo(scene: SceneStatistics, choices: Choices, memory_budget: float) -> None:
    spec, pick = scene.spec, choices.pick
    pick("hyperparameters.learning_rate", 1e-3)
    pick("hyperparameters.num_epoch", 4)
    pick("hyperparameters.beta", 5e-3 if spec.discrete_branches else 1e-3)
    # Each agent adds a stretch long enough for GAE, and many actions need more to tell them apart.
    wanted = max(1024, 32 * scene.agents, 256 * spec.continuous_size, 4 * choices.written_batch)
    buffer = 2 ** round(math.log2(min(wanted, 2**16)))
    while buffer > LEAST_BUFFER and rollout_need(spec, buffer, buffer // 8) > memory_budget:
        buffer //= 2
    buffer = pick("hyperparameters.buffer_size", buffer)
    has_memory = "memory" in choices.chosen["network_settings"]
    sequence = pick("network_settings.memory.sequence_length", 1) if has_memory else 1
    batch = min(max(min(buffer // 8, 2048), 4 * sequence), max(buffer, sequence))
    batch = pick("hyperparameters.batch_size", batch)
    pick("time_horizon", max(int(np.clip(buffer // scene.agents, 16, 128)), sequence))
    choices.reasons.append(f"It learns from {buffer:,} steps at a time, in batches of {batch:,}.")


def _round(value: float, digits: int = 1) -> float:
    """To so many significant digits, for a config that people read."""
    return float(f"{value:.{digits}g}")
