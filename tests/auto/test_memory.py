"""XQC's traces, the test that asks for them, and runs that get them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml

from bridge import BehaviorSpec, Collector, Intake, SensorSpec
from bridge.sim.local import LocalPlayers
from bridge.sim.scene import agent_list, with_restarts
from tests.networks.samples import ENTITIES, VECTOR, fresh_actor, image, make_steps
from tests.scenes import Identity, SpecScene
from tests.training import read_json, train_on
from trainers.auto.memory_check import memory_changes, past_matters
from trainers.buffers import Table
from trainers.config import NetworkSettings, load_config
from trainers.export.runtime import OnnxPolicy
from trainers.learning import ReplayTraces
from trainers.networks import Actor, update_normalizers
from trainers.networks.growth import Growth
from trainers.networks.traces import FADE, Traces
from trainers.play.policies import RandomPolicy
from trainers.run.callbacks import Callback

TRACES = {"memory": {"traces": True}}
QUICK = {
    "network_settings": {"hidden_units": 32},
    "hyperparameters": {"steps_per_update": 8, "batch_size": 64},
    "game_speed": 500,
    "max_steps": 4000,
}


def cues(remember=True):
    return Identity(0, (2,), episode_length=4, remember=remember)


def auto(scene, folder, network=None, steps=4000, **flags):
    network = QUICK["network_settings"] | (network or {})
    settings = QUICK | {"network_settings": network, "max_steps": steps}
    return train_on(scene, {"default_settings": settings}, folder, auto=True, **flags)


def played_at_random(game, steps, **network):
    """An actor, a replay of its columns, and the links of each part that arrived."""
    actor = Actor(game.spec, NetworkSettings(normalize=True, **network), "squashed")
    table, parts = Table(game.spec, 2 * steps, ReplayTraces.columns(actor.memory_size)), []
    collector = Collector(LocalPlayers([game], seed=1))
    while table.transitions < steps:
        harvest = collector.collect({game.spec.name: 100})
        for spec, team in harvest.arrivals:
            collector.assign(spec, team, RandomPolicy(spec, 1), Intake(horizon=1))
        for rows in harvest.experience.values():
            update_normalizers([actor], rows.observations)
            parts.append(table.add(rows))
    return actor, table, parts


def test_a_first_peak_counts_half_and_fades_until_a_larger_value_replaces_it():
    seen = torch.tensor([[8.0], [1.0], [-3.6], [-3.0]])
    outputs, memory = Traces(1)(seen, torch.zeros(1, 2))
    assert outputs[:, 1].tolist() == pytest.approx([4, 4 * FADE, -3.6, -3.6 * FADE])
    assert outputs[:, 2].tolist() == pytest.approx([5, -5, -4.6, 0.6])
    assert memory[0].tolist() == pytest.approx([-3.6 * FADE, -3])


@pytest.mark.parametrize("at_once", [True, False])
def test_replay_has_the_traces_of_a_policy_after_each_of_unitys_starts(at_once):
    game = Identity(3, episode_length=5)
    actor, table, parts = played_at_random(game, 600, **TRACES)
    traces, body = ReplayTraces(actor, np.random.default_rng(0)), actor.body
    body.traces.fitted_rows.fill_(0 if at_once else 10_000)
    for links in parts[-1:] if at_once else parts:
        traces.add(table, links)

    paths, steps = table.walk(np.flatnonzero(table.columns["step"][: table.size] == 0), 5)
    paths = paths[steps == 5]
    encoded = body.encoder([torch.from_numpy(table.columns["obs_0"][: table.size])])
    junk = torch.cat([torch.zeros(1, 3), body.encoder([torch.zeros(1, 3)]), encoded])
    _, memory = body.traces(junk, None)
    starts = []
    for path in paths:
        played, _ = body.traces(encoded[path].repeat(len(junk), 1), memory)
        stored = torch.from_numpy(table.columns["traces"][path]).float()
        errors = (played[:, 3:].view(len(junk), 6, 6) - stored).abs().amax(dim=(1, 2))
        assert errors.min() < 0.02
        starts.append(min(int(errors.argmin()), 2))
    assert np.bincount(starts).min() > len(paths) / 5


class Cart:
    """It coasts, and is paid for being in the middle. It may hide its velocity."""

    agents = 16

    def __init__(self, velocity):
        self.spec = BehaviorSpec("Cart", (SensorSpec("x", (1 + velocity,)),), 1)

    def reset(self, engine):
        self.state = engine.rng.normal(size=(self.agents, 2))
        return self.lists()

    def step(self, actions, engine):
        self.state[:, 1] += 0.2 * (actions[0].continuous[:, 0] - self.state[:, 0])
        self.state[:, 0] += 0.2 * self.state[:, 1]
        return self.lists()

    def lists(self):
        shown = self.state[:, : self.spec.sensors[0].shape[0]].copy()
        return [agent_list(self.spec, [shown], reward=-np.abs(shown[:, 0]))]


class Crashes:
    """It pays what it last showed, but for a rare huge loss that only the past foretells."""

    agents, spec = 16, BehaviorSpec("Crashes", (SensorSpec("x", (2,)),), 1)

    def reset(self, engine):
        self.ticks, self.shown = 0, np.zeros((self.agents, 2))
        return self.step(None, engine)

    def step(self, actions, engine):
        self.ticks += 1
        reward = self.shown[:, 0] - 20 * (self.ticks % 400 == 40)
        self.shown = engine.rng.normal(size=self.shown.shape)
        self.shown[:, 1] += 8 * (self.ticks % 400 == 38)
        return [agent_list(self.spec, [self.shown], reward=reward)]


class Timed:
    """Most steps pay 1, by chance, until a clock ends the episode. Only its start is seen."""

    agents, spec = 16, BehaviorSpec("Timed", (SensorSpec("x", (1,)),), 1)

    def reset(self, engine):
        self.ticks = 0
        return [agent_list(self.spec, self.shown())]

    def shown(self):
        return [np.full((self.agents, 1), float(self.ticks % 10 == 0))]

    def step(self, actions, engine):
        self.ticks += 1
        reward, done = engine.rng.random(self.agents) < 0.8, self.ticks % 10 == 0
        ended = agent_list(self.spec, self.shown(), reward=reward, done=done)
        return [with_restarts(ended, self.shown())]


@pytest.mark.parametrize(
    ("game", "matters"),
    [
        (cues(), True),
        (cues(remember=False), False),
        (Cart(velocity=False), True),
        (Cart(velocity=True), False),
        (Crashes(), False),
        (Timed(), False),
        (SpecScene(BehaviorSpec("Unpaid", (VECTOR,), 1), 16, reward=0), False),
    ],
)
def test_the_past_matters_only_where_it_predicts_rewards(game, matters):
    actor, table, _ = played_at_random(game, 3000)
    assert past_matters(table, actor) == matters


class Sides(Callback):
    """Notes what actor and critic make of some rows, before and after they get memory."""

    def __init__(self):
        self.learners = []

    def on_team(self, run, behavior, team):
        self.learners.append(behavior.learner)
        if len(self.learners) == 2:
            self.answers = [self.answer(each) for each in self.learners]

    @torch.no_grad()
    def answer(self, learner):
        body, seen = learner.actor.body, [torch.eye(2)]
        inputs = body.encoder(seen)
        if body.traces:
            inputs, _ = body.traces(inputs, torch.ones(2, 4))
        values = learner.critics[0].eval()(inputs, torch.zeros(2, 0))
        return torch.cat([learner.pi(inputs, None).logits[0], values.flatten(1)], dim=1)


@pytest.fixture(scope="module")
def remembering(tmp_path_factory):
    sides = Sides()
    return auto(cues(), tmp_path_factory.mktemp("memory"), callbacks=[sides]), sides


def test_a_run_adds_memory_says_so_and_keeps_what_it_has_learnt(remembering):
    result, sides = remembering
    summary = read_json(result.folder / "summary.json")["behaviors"]["Identity"]
    assert 1500 <= summary["memory_added_at"] < 2000
    assert "memory-added" in [each["kind"] for each in summary["health"]]
    assert "replaced" not in summary["step_accounts"]
    kept = result.learners["Identity"].replay.transitions
    assert kept == summary["step_accounts"]["given_to_learner"] == 3680  # all but the last exam
    torch.testing.assert_close(*sides.answers, atol=1e-4, rtol=1e-4)
    saved = yaml.safe_load((result.folder / "configuration.yaml").read_text("utf-8"))
    assert saved["behaviors"]["Identity"]["network_settings"]["memory"]["traces"]


@pytest.mark.parametrize("junk", [None, [[0, 0], [0, 0]], [[1, 0], [0, 1]], [[0, 1], [1, 0]]])
def test_the_model_recalls_the_cue_whatever_step_unity_runs_before_it(remembering, junk):
    spec = cues().spec
    model = OnnxPolicy(remembering[0].models["Identity"].read_bytes(), spec, deterministic=True)
    steps = replace(make_steps(spec, 2), action_mask=np.ones((2, 2), bool))
    episode = [np.eye(2), *np.zeros((3, 2, 2))]
    for seen in [junk, *episode] if junk else episode:
        actions = model.act(replace(steps, observations=[np.float32(seen)]))
        steps.memory = actions.memory
    assert actions.discrete.ravel().tolist() == [0, 1]


def test_a_resume_and_a_new_run_from_it_keep_the_memory(remembering):
    folder, name = remembering[0].folder.parent, remembering[0].folder.name
    started = auto(cues(), folder, steps=200, run_id="next", initialize_from=name)
    resumed = auto(cues(), folder, steps=4100, resume=True)
    for result in started, resumed:
        assert result.learners["Identity"].actor.body.traces.fitted_rows > 2000
    table = resumed.learners["Identity"].replay.table
    assert table.size > 4000 and table.columns["traces"][: table.size].any(axis=1).all()


@pytest.mark.parametrize("is_written", [False, True])
def test_memory_makes_updates_fewer_unless_the_config_sets_them(is_written):
    spec = BehaviorSpec("Rays", (SensorSpec("x", (200,)),), 1)
    keys = {"trainer_type": "xqc", "hyperparameters": {"steps_per_update": 4}}
    running = load_config({"default_settings": keys}).default_settings
    written = load_config({"default_settings": keys if is_written else {}}, {"auto": True})
    changes = memory_changes(spec, running, written.default_settings)["hyperparameters"]
    assert (changes.get("steps_per_update", 4) > 4) != is_written


def test_a_null_forbids_memory_and_a_later_run_can_still_add_it(tmp_path):
    first = auto(cues(), tmp_path, {"memory": None}, steps=2700, run_id="first")
    assert not first.learners["Identity"].actor.memory_size
    second = auto(cues(), tmp_path, {"memory": {}}, steps=50, initialize_from="first")
    kinds = [
        it["kind"]
        for it in read_json(second.folder / "summary.json")["behaviors"]["Identity"]["health"]
    ]
    assert second.learners["Identity"].actor.memory_size == 4 and "fresh-weights" not in kinds


def test_traces_grow_with_their_sensor():
    old = fresh_actor([SensorSpec("x", (3,))], **TRACES)
    new = fresh_actor([SensorSpec("x", (5,))], **TRACES)
    old.body.traces.change_scale.copy_(torch.tensor([2.0, 3, 4]))
    learner = torch.nn.ModuleDict({"actor": new})
    saved = {f"actor.{name}": value for name, value in old.state_dict().items()}
    learner.load_state_dict(Growth(old.spec, new.spec).adapt(learner, saved))
    seen = torch.randn(6, 5)
    before, _ = old.body([seen[:, :3]], torch.zeros(2, 6))
    after, _ = new.body([seen], torch.zeros(2, 10))
    torch.testing.assert_close(before, after)


def test_images_and_entities_have_traces_too(tmp_path):
    spec = BehaviorSpec("Mixed", (image(20), ENTITIES, VECTOR), 1, (3,))
    result = auto(SpecScene(spec, 4), tmp_path, {"memory": {}}, steps=200)
    learner = result.learners["Mixed"]
    assert learner.updates and learner.replay.table.columns["traces"][:200].any(axis=1).all()
    assert OnnxPolicy(result.models["Mixed"].read_bytes(), spec).memory_size > 2 * 32
