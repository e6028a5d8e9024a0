"""No key of a behavior is read and then ignored: changing it changes what a seeded run saves."""

from functools import cache
from pathlib import Path

import pytest
import torch

from bridge import BehaviorSpec, SensorSpec
from tests.features.scenes import record
from tests.scenes import SpecScene
from tests.training import small, train_on
from trainers import Callback
from trainers.config import load_config
from trainers.config.merging import merge
from trainers.results.checkpoints import Checkpoint
from trainers.run import saving
from trainers.run.callbacks import reports

PLAIN = BehaviorSpec("A", (SensorSpec("x", (3,)), SensorSpec("goal", (1,), goal=True)), 1, (2,))
VISUAL = BehaviorSpec("A", (SensorSpec("camera", (1, 20, 20), "uint8"),), 1)
ENTITIES = BehaviorSpec("A", (SensorSpec("near", (2, 2), variable_length=True),), 1)
NETWORK = {"hidden_units": 8, "num_layers": 1}
TINY = {
    "max_steps": 120,
    "summary_freq": 60,
    "checkpoint_interval": 40,
    "network_settings": NETWORK,
    "hyperparameters": {"batch_size": 16, "buffer_size": 32, "learning_rate": 0.03},
}
SIGNAL = {"gamma": 0.5, "strength": 0.5}
MODEL = SIGNAL | {
    "learning_rate": 0.1,
    "network_settings": {
        "normalize": True,
        "hidden_units": 4,
        "num_layers": 2,
        "goal_conditioning_type": "none",
    },
}
SHARED = {"batch_size": 8, "learning_rate": 0.1, "learning_rate_schedule": "linear"}
ON_POLICY = SHARED | {
    "buffer_size": 48,
    "beta": 0.5,
    "epsilon": 0.01,
    "lambd": 0.5,
    "num_epoch": 1,
    "beta_schedule": "linear",
    "epsilon_schedule": "linear",
}
ANY_TRAINER = {
    "network_settings": MODEL["network_settings"]
    | {"deterministic": True, "memory": {"sequence_length": 4}},
    "reward_signals": {"extrinsic": SIGNAL},
}
SAC = {"trainer_type": "sac", "hyperparameters": {"buffer_size": 500, "steps_per_update": 20}}


def signal(name, **keys):
    return {"reward_signals": {name: keys}}


CASES = {  # what a run starts from, and the changes to try on it, one at a time
    "run": (
        {},
        {
            "trainer_type": "poca",
            "max_steps": 80,
            "time_horizon": 2,
            "summary_freq": 20,
            "checkpoint_interval": 60,
            "keep_checkpoints": 1,
            "even_checkpoints": True,
            "threaded": True,
            "init_path": "START",
            "auto": True,
            "probe_steps": 20,
        },
    ),
    "ppo": ({}, ANY_TRAINER | {"hyperparameters": ON_POLICY | {"shared_critic": True}}),
    "poca": ({"trainer_type": "poca"}, ANY_TRAINER | {"hyperparameters": ON_POLICY}),
    "sac": (
        merge(SAC, signal("rnd", network_settings=NETWORK)),
        ANY_TRAINER
        | {
            "hyperparameters": SHARED
            | {
                "buffer_size": 48,
                "buffer_init_steps": 60,
                "steps_per_update": 30,
                "reward_signal_steps_per_update": 30,
                "tau": 0.5,
                "recency_bias": 3,
                "init_entcoef": 0.1,
                "save_replay_buffer": True,
            }
        },
    ),
    "visual": ({}, {"network_settings": {"vis_encode_type": "match3", "layer_norm": True}}),
    "waves": ({}, {"network_settings": {"fourier_frequency": 2}}),
    "entities": ({}, {"network_settings": {"attention_size": 8, "entity_encode_type": "pooling"}}),
    "memory": (
        {"network_settings": {"memory": {"sequence_length": 4, "memory_size": 8}}},
        {"network_settings": {"memory": {"sequence_length": 2, "memory_size": 4}}},
    ),
    "curiosity": (signal("curiosity", network_settings=NETWORK), signal("curiosity", **MODEL)),
    "rnd": (signal("rnd", network_settings=NETWORK), signal("rnd", **MODEL)),
    "gail": (
        signal("gail", demo_path="DEMO", network_settings=NETWORK),
        signal("gail", **MODEL, demo_path="OTHER", use_actions=True, use_vail=True),
    ),
    "cloning": (
        {"behavioral_cloning": {"demo_path": "DEMO"}},
        {
            "behavioral_cloning": {
                "demo_path": "OTHER",
                "strength": 0.5,
                "steps": 100,
                "batch_size": 8,
                "num_epoch": 1,
                "samples_per_update": 8,
            }
        },
    ),
    "self_play": (
        {"self_play": {"save_steps": 20, "swap_steps": 20, "team_change": 1000}},
        {
            "self_play": {
                "save_steps": 60,
                "swap_steps": 1000,
                "team_change": 40,
                "window": 1,
                "play_against_latest_model_ratio": 0,
                "initial_elo": 0,
            }
        },
    ),
}
# Keys that ML-Agents lacks, and that have tests of their own.
UNTRIED = {"early_stop", "policy", "custom_network", "buffer_on_disk", "n_step"}
UNTRIED |= {"prioritized_replay", "priority_alpha", "priority_beta"}
UNTRIED |= {"anchor_strength", "anchor_updates", "clip_outliers", "game_speed"}
UNTRIED |= {"teachers", "export_noise", "export_greedy", "traces", "exams", "planned_steps"}
UNTRIED |= {"success", "board", "keeps_pace"}


def leaves(tree, path=()):
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def nested(path, value):
    return {path[0]: nested(path[1:], value)} if path else value


class FirstTeamWins(SpecScene):
    """A draw between equals would move no rating, whoever the opponent is."""

    def entries(self, team, rng, **columns):
        unpaid = {"reward": 0, "group_reward": 0} if team else {}
        return super().entries(team, rng, **columns | unpaid)


def scene(case, episode_length=5):
    spec = {"visual": VISUAL, "entities": ENTITIES}.get(case, PLAIN)
    teams = 1 + (case == "self_play")
    return FirstTeamWins(spec, episode_length=episode_length, teams=teams, group_size=2)


class Summaries(Callback):
    steps = ()

    def on_summary(self, run, behavior, summary):
        self.steps += (summary.step,)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """The actor, and what else a user would see, after a run with one key changed."""
    new = tmp_path_factory.mktemp
    paths = {
        "DEMO": record(scene("ppo"), new("demo"), 20),
        "OTHER": record(scene("ppo", episode_length=3), new("demo"), 20),
        "START": str(train_on(scene("ppo"), small(TINY), new("run")).folder / "A/checkpoint.pt"),
    }

    @cache
    def outcome(case, *change):
        settings = {}
        for path, value in [*leaves(merge(TINY, CASES[case][0])), *change]:
            settings = merge(settings, nested(path, paths.get(value, value)))
        summaries = Summaries()
        result = train_on(scene(case), small(settings), new("run"), callbacks=[summaries])
        weights = torch.nn.utils.parameters_to_vector(result.learners["A"].actor.parameters())
        files = sorted(path.name for path in result.folder.glob("A/*") if "events" not in path.name)
        return weights.tolist(), files, summaries.steps, result.behaviors["A"].get("elo")

    with pytest.MonkeyPatch.context() as patch:
        # Most of so short a run's time goes to its files, of which only the names count.
        patch.setattr(saving, "export_onnx", lambda *_: b"")
        patch.setattr(Checkpoint, "to_bytes", lambda _: b"")
        patch.setattr(saving, "write_file", Path.write_bytes)
        patch.setattr(reports, "Reports", Callback)
        yield outcome


@pytest.mark.xdist_group("keys")
@pytest.mark.parametrize("case", CASES)
def test_changing_any_key_changes_the_run(case, outcome):
    assert outcome(case) == outcome.__wrapped__(case)
    changes = list(leaves(CASES[case][1]))
    assert [path for path, value in changes if outcome(case, (path, value)) == outcome(case)] == []


def test_every_key_is_tried():
    tried = {path[-1] for _, changes in CASES.values() for path, _ in leaves(changes)}
    for start, _ in CASES.values():
        settings = load_config(small(start)).to_data()["default_settings"]
        unused = {"memory", "self_play", "behavioral_cloning"}  # sections that are None here
        assert {path[-1] for path, _ in leaves(settings)} - unused - UNTRIED <= tried
