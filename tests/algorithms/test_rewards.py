"""Each reward signal, and cloning, on a task that is hopeless without it."""

import pytest
import torch

from bridge import Actions, BehaviorSpec, Policy, SensorSpec
from tests.features.scenes import Maze, record
from tests.scenes import Identity, SpecScene
from tests.training import small, train_on
from trainers import Context
from trainers.config.reward_signals import GAILSettings
from trainers.rewards.demonstrations import Demonstrations
from trainers.rewards.gail import GAIL
from trainers.rewards.signals import RewardSignals

NETWORK = {"network_settings": {"hidden_units": 32, "num_layers": 1}}
OFF_POLICY = {
    "trainer_type": "sac",
    "hyperparameters": {"buffer_size": 10_000, "steps_per_update": 16, "init_entcoef": 0.05},
}


@pytest.mark.parametrize("signal", ["curiosity", "rnd", None])
def test_a_sparse_maze_needs_curiosity_or_rnd(signal, tmp_path):
    signals = {"extrinsic": {"gamma": 0.9}}
    if signal:
        signals[signal] = {"gamma": 0.9, "learning_rate": 1e-3, **NETWORK}
    scene = Maze()
    train_on(scene, small(reward_signals=signals, max_steps=25_000), tmp_path)
    assert scene.escapes > 100 if signal else scene.escapes < 5


class Expert(Policy):
    def act(self, steps):
        cue = steps.observations[0]
        return Actions(cue[:, :1], cue[:, 1:].argmax(axis=1)[:, None])


class Unpaid(Identity):
    """Keeps the score to itself."""

    def __init__(self):
        super().__init__(continuous=1, branches=(3,), agents=32)

    def step(self, actions, engine):
        (entries,) = super().step(actions, engine)
        entries.steps.reward[:] = 0
        return [entries]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return record(Unpaid(), tmp_path_factory.mktemp("expert"), 1000, Expert())


def gail(recording, **more):
    signal = {"demo_path": recording, "use_actions": True, "learning_rate": 3e-3, "gamma": 0.5}
    return {"reward_signals": {"gail": {**signal, **NETWORK, **more}}}


def test_nothing_is_learnt_with_no_reward_and_no_expert(tmp_path):
    scene = Unpaid()
    train_on(scene, small(max_steps=15_000), tmp_path)
    assert scene.score < 0.6


@pytest.mark.parametrize(
    ("trainer", "vail"), [({}, False), ({}, True), (OFF_POLICY, False)], ids=["ppo", "vail", "sac"]
)
def test_gail_learns_with_no_game_reward(trainer, vail, recording, tmp_path):
    scene = Unpaid()
    train_on(scene, small(trainer, gail(recording, use_vail=vail), max_steps=15_000), tmp_path)
    assert scene.score > 0.75


def test_gail_prefers_nothing_where_the_policy_is_the_expert(recording):
    torch.manual_seed(0)
    settings = GAILSettings(**gail(recording)["reward_signals"]["gail"])
    model = GAIL(Unpaid().spec, settings, Context())
    for _ in range(150):
        model.update(model.expert.sample(128))
    assert model(model.expert.sample(500)).std() < 0.05


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_reward_models_never_train_on_padding(trainer, tmp_path, monkeypatch):
    batches = []
    monkeypatch.setattr(RewardSignals, "update", lambda _, batch: batches.append(batch) or {})
    memory = {"network_settings": {"memory": {"sequence_length": 16, "memory_size": 4}}}
    config = small(memory, trainer_type=trainer, reward_signals={"rnd": NETWORK}, max_steps=300)
    train_on(Identity(1, episode_length=4), config, tmp_path)
    assert {batch.done.float().mean().item() for batch in batches} == {1 / 4}


@pytest.mark.parametrize("trainer", [{}, OFF_POLICY], ids=["ppo", "sac"])
def test_cloning_gives_the_experts_actions_at_their_full_size(trainer, recording, tmp_path):
    scene, cloning = Unpaid(), {"demo_path": recording}
    cloning |= {"samples_per_update": 128, "num_epoch": 1} if trainer else {}
    config = small(trainer, behavioral_cloning=cloning, max_steps=10_000)
    train_on(scene, config, tmp_path)
    assert scene.score > 0.88  # actions of a third the size would score below 0.87


def test_demonstrations_that_do_not_fit_in_memory_are_cut_and_said_to_be(recording):
    context = Context(memory_budget=16 * 20_000)
    assert 100 < len(Demonstrations(recording, Unpaid().spec, context).transitions.rows) < 600
    assert [each.kind for each in context.findings] == ["buffer-cut"]


class Glitching(SpecScene):
    """Its values run up to 20, but for one."""

    time = 0

    def step(self, actions, engine):
        [entries], self.time = super().step(actions, engine), self.time + 1
        entries.steps.observations[0][:] = self.time % 21
        if self.time == 31:
            entries.steps.observations[0][0, 1] = 1e6
        return [entries]


@pytest.mark.parametrize(("clips", "largest"), [(True, 20), (False, 1e6)])
def test_one_wild_observation_in_a_demo_is_clipped_and_named(clips, largest, tmp_path):
    spec = BehaviorSpec("A", (SensorSpec("x", (3,)),), 1)
    cloning = {"demo_path": record(Glitching(spec), tmp_path / "demo", 400)}
    config = small(behavioral_cloning=cloning, clip_outliers=clips, max_steps=8)
    result = train_on(SpecScene(spec), config, tmp_path)
    expert = result.learners["A"].cloning.expert.transitions
    assert expert.at(expert.rows).observations[0].max(dim=0).values.tolist() == [20, largest, 20]
    said = [it["message"] for it in result.behaviors["A"]["health"] if it["kind"] == "outlier"]
    wanted = f"{cloning['demo_path']}: sensor 0 ('x') at index 1 was 1e+06"
    assert [wanted in each and "within ±20" in each for each in said] == [True] * clips
