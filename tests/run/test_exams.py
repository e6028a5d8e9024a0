"""Exams, the model that ships, and stopping when it has learnt."""

import numpy as np
import pytest

from bridge.sim.scene import agent_list, with_restarts
from bridge.specs import BehaviorSpec, SensorSpec
from tests.run.helpers import Hooks, Paid, latest
from tests.scenes import Identity, SpecScene
from tests.training import small
from trainers.cli import main
from trainers.export.runtime import OnnxPolicy
from trainers.learner import Progress
from trainers.results.estimates import Estimate, estimate
from trainers.results.history import Point, Standing

QUICK = {"hyperparameters": {"batch_size": 64, "buffer_size": 256}, "summary_freq": 500}
EVERY_SWAP_AN_OLD_SELF = {
    "save_steps": 1400,
    "swap_steps": 64,
    "play_against_latest_model_ratio": 0,
}


def examined(**more):
    return small(QUICK, exams=True, **more)


def true_score(model, scene):
    policy = OnnxPolicy(model.read_bytes(), scene.spec)
    scene.agents = 4000
    scene.age = 0
    scene.draw(np.random.default_rng(0))
    steps = agent_list(scene.spec, scene.observe(), action_mask=scene.mask).steps
    return (policy.act(steps).discrete == scene.choices).mean()


def test_the_last_exam_finds_that_drawing_choices_costs_and_scores_what_ships(run, tmp_path):
    scene = Identity(0, (4,))
    result = run(examined(max_steps=3200, hyperparameters={"beta": 1.0}), scene)
    entry, model = result.behaviors["Identity"], result.models["Identity"]
    assert (scene.forbidden, entry["training_steps"], entry["finished"]) == (0, 3200, "max_steps")
    assert entry["step_accounts"]["exams"] > 100
    score, drawn = entry["score"], result.folder / "Identity/Identity-3200.onnx"
    assert score["model"] == model.name and score["step"] < 3200
    assert score["interval"][0] <= true_score(model, scene) <= score["interval"][1]
    assert true_score(drawn, scene) < score["interval"][0]

    shipped = model.read_bytes()
    assert main(["export", str(result.folder), "--output", str(tmp_path / "again.onnx")]) == 0
    assert (tmp_path / "again.onnx").read_bytes() == shipped
    again = run(examined(max_steps=3200), Identity(0, (4,)), resume=True)
    assert (again.behaviors["Identity"]["score"], model.read_bytes()) == (score, shipped)


def test_an_earlier_model_ships_if_it_beats_the_last_one_afresh(run):
    def ruin(run, behavior, summary):
        if summary.step >= 3000:
            behavior.learner.policy.actor.logits_head.weight.data.zero_()

    scene, config = Identity(0, (4,)), examined(max_steps=4000, summary_freq=256)
    result = run(config, scene, callbacks=[Hooks(on_summary=ruin)])
    assert result.behaviors["Identity"]["score"]["step"] < 3100
    assert true_score(result.models["Identity"], scene) > 0.8


def test_where_no_exam_fits_the_latest_model_ships_unscored(run):
    result = run(examined(max_steps=2000), Identity(0, (2,), episode_length=100))
    entry = result.behaviors["Identity"]
    assert entry["score"] is None and "exams" not in entry["step_accounts"]
    last = result.folder / f"Identity/Identity-{entry['training_steps']}.onnx"
    assert result.models["Identity"].read_bytes() == last.read_bytes()


def test_it_stops_when_it_has_learnt_and_a_resume_goes_on(run):
    config = examined(max_steps=100_000, planned_steps=1000)
    entry = run(config, Identity(0, (2,))).behaviors["Identity"]
    assert entry["finished"] == "settled" and entry["training_steps"] < 10_000
    assert entry["score"]["mean"] > 0.95
    more = run(config, Identity(0, (2,)), resume=True).behaviors["Identity"]
    assert more["finished"] == "settled" and more["updates"] > entry["updates"]
    assert more["training_steps"] >= entry["training_steps"] + 1000


def test_a_group_is_one_sample_so_a_few_groups_get_no_score(run):
    scene = SpecScene(Identity(1).spec, agents=8, group_size=8, episode_length=2)
    assert run(examined(max_steps=1600), scene).behaviors["Identity"]["score"] is None


def test_one_agent_sits_exams_too(run):
    entry = run(examined(max_steps=900), Identity(0, (2,), agents=1)).behaviors["Identity"]
    assert entry["score"]["episodes"] >= 16 and entry["training_steps"] == 900


class Tightrope(SpecScene):
    """Each step pays 1 until a time limit of 40, but the agents fall during the given steps."""

    def __init__(self, *falls):
        super().__init__(Identity(1).spec, agents=10, episode_length=40)
        self.falls = falls

    def step(self, actions, engine):
        falls = any(self.decisions in each for each in self.falls)
        self.age, self.interrupted = 39 if falls else self.age, not falls
        return super().step(actions, engine)


@pytest.mark.parametrize("in_exam", [(), [2000]])
def test_flawless_play_ends_learning_unless_its_exam_shows_a_flaw(run, in_exam, caplog):
    config = examined(max_steps=100_000, planned_steps=1000, time_horizon=1)
    entry = run(config, Tightrope(range(600), in_exam)).behaviors["Identity"]
    assert (entry["finished"], entry["score"]["mean"]) == ("flawless", pytest.approx(40))
    assert caplog.text.count("fails in its exam, and learns on") == len(in_exam)


def test_a_run_that_finds_nothing_says_so_and_goes_on_to_its_limit(run, caplog):
    entry = run(examined(max_steps=100_000, planned_steps=500), Paid([1])).behaviors["Paid"]
    assert "goes on looking until step 3,000" in caplog.text
    assert entry["finished"] == "nothing_learnt" and 3000 <= entry["training_steps"] < 3600


def test_a_resume_does_not_make_a_run_that_has_found_nothing_pass_for_learnt(run):
    run(examined(max_steps=1000, planned_steps=500), Paid([1]))
    result = run(examined(max_steps=100_000, planned_steps=500), Paid([1]), resume=True)
    assert result.behaviors["Paid"]["finished"] == "nothing_learnt"


@pytest.mark.parametrize("stop_at", [2900, 3050])
def test_a_run_that_is_stopped_before_or_in_its_last_exam_sits_it_after_a_resume(run, stop_at):
    def stop(run, harvest):
        if any(each.step >= stop_at for each in run.behaviors.values()):
            run.stop()

    config = examined(max_steps=3200, summary_freq=50)
    assert run(config, Identity(0, (2,)), callbacks=[Hooks(on_harvest=stop)]).status == "stopped"
    assert run(config, Identity(0, (2,)), resume=True).behaviors["Identity"]["score"]


def test_it_never_stops_in_the_middle_of_a_curriculum(run):
    criteria = {"measure": "reward", "behavior": "Identity", "threshold": 2}
    lessons = [
        {"name": "a", "value": 1, "completion_criteria": criteria},
        {"name": "b", "value": 2},
    ]
    config = examined(max_steps=4000, planned_steps=500)
    config["environment_parameters"] = {"size": {"curriculum": lessons}}
    assert run(config, Identity(0, (2,))).behaviors["Identity"]["finished"] == "max_steps"


def test_without_a_budget_progress_waits_halfway_until_it_settles():
    progress = Progress(100_000, planned=1000)
    assert [progress.at(step) for step in (250, 500, 9000, 75_000)] == [0.25, 0.5, 0.5, 0.75]
    progress.settle(9000, 1000)
    assert (progress.at(9500), progress.end) == (0.75, 10_000)


def test_luck_seldom_makes_an_earlier_model_the_better_one():
    rng, falls = np.random.default_rng(0), 0
    for _ in range(20):
        standing = Standing()
        for step in range(50):
            standing.challenge(Point(step, estimate(rng.normal(size=40))))
            falls += standing.fell
    assert falls <= 10
    best = standing.best
    assert not standing.challenge(Point(50, Estimate(0.0, 0.1, 0.1, 3)))
    assert not standing.challenge(Point(51, estimate(rng.normal(-2, size=40))))
    assert standing.fell and standing.best == best


def test_one_lucky_prize_does_not_hide_the_gains_after_it():
    plateau = Standing().training
    for step, (usual, prize) in enumerate([(0, 0), (0.1, 100), (0.2, 0), (0.3, 0)]):
        plateau.add(Point(step, estimate([usual] * 31 + [usual + prize])))
    assert plateau.step == 3


class Throws:
    """Rock, paper, scissors between two teams. With `ladder`, the higher number simply wins."""

    spec = BehaviorSpec("Throws", (SensorSpec("eye", (1,)),), 0, (3,))

    def __init__(self, ladder=False, arenas=32):
        self.ladder, self.arenas, self.resets = ladder, arenas, 0

    def entries(self, team, **columns):
        ids = np.arange(self.arenas) + team * self.arenas
        return agent_list(self.spec, self.sight(), agent_id=ids, team=team, **columns)

    def sight(self):
        return [np.ones((self.arenas, 1))]

    def reset(self, engine):
        self.resets += 1
        return [self.entries(0), self.entries(1)]

    def step(self, actions, engine):
        lead = actions[0].discrete[:, 0] - actions[1].discrete[:, 0]
        won = np.sign(lead) if self.ladder else (lead + 1) % 3 - 1
        ends = self.entries(0, reward=won, done=True), self.entries(1, reward=-won, done=True)
        return [with_restarts(each, self.sight()) for each in ends]


def kinds(entry):
    return {each["kind"] for each in entry["health"]}


def test_rivals_are_rated_against_random_play_and_earlier_selves_with_no_reset(run):
    scene = Throws(ladder=True)
    result = run(examined(max_steps=5000), scene)
    entry = result.behaviors["Throws"]
    assert scene.resets == 1 and entry["step_accounts"]["exams"] > 200
    assert entry["recent"]["rating"]["interval"][0] > 100
    assert "going-in-circles" not in kinds(entry)
    assert len(latest(result.folder, "Throws").parts["Ratings"][0]) == 5
    resumed = run(examined(max_steps=5100), Throws(ladder=True), resume=True).behaviors["Throws"]
    assert resumed["recent"]["rating"]["mean"] > 100


@pytest.mark.parametrize(
    "how",
    [
        {"exams": True, "max_steps": 9000},
        {"self_play": EVERY_SWAP_AN_OLD_SELF, "max_steps": 5400},
    ],
)
def test_play_that_goes_in_circles_is_told(run, how):
    def cycle(run, harvest):
        if (behavior := run.behaviors.get("Throws")) and behavior.learner:
            bias = behavior.learner.policy.actor.logits_head.bias.data.zero_()
            bias[np.searchsorted([1500, 3000], behavior.step)] = 20

    config = small(QUICK, how)
    entry = run(config, Throws(), callbacks=[Hooks(on_harvest=cycle)]).behaviors["Throws"]
    assert "going-in-circles" in kinds(entry)
