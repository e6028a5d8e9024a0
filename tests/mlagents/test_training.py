"""Resuming ML-Agents' runs, and starting from them."""

import logging
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bridge.errors import InputError
from bridge.sim.local import LocalPlayers
from bridge.specs import SensorSpec
from tests.mlagents.kinds import GROUP, KINDS, ROWS, STEP
from tests.mlagents.samples import answers_in, assert_acts_as_they_did, spec_of, steps_of
from tests.run.helpers import Hooks, contents
from tests.scenes import SpecScene
from trainers import ActorPolicy, train


@pytest.fixture
def go(tmp_path, caplog):
    """Trains a kind in results/theirs. Without `steps`, it stops before it has learnt anything."""
    caplog.set_level(logging.INFO, "trainers")

    def go(kind, steps=0, scene=None, more=(), behavior=(), callbacks=(), **flags):
        config = {"behaviors": {"A": KINDS[kind].settings() | dict(behavior)}, **dict(more)}
        stop = [] if steps else [Hooks(on_team=lambda run, *_: run.stop())]
        flags = {"run_id": "theirs", "max_steps": steps or 10**6, "seed": 1} | flags
        players = LocalPlayers([scene or SpecScene(spec_of(kind))])
        results = tmp_path / "results"
        return train(
            config, players=players, results_dir=results, callbacks=[*stop, *callbacks], **flags
        )

    return go


def notes(result, kind="not-carried-over"):
    return " ".join(it["message"] for it in result.behaviors["A"]["health"] if it["kind"] == kind)


class GroupBatch(dict):
    """Each row with the rows after it as its mates."""

    def __init__(self, observations, actions):
        mates = (torch.arange(ROWS)[:, None] + torch.arange(1, GROUP)) % ROWS
        super().__init__(mates=mates, counted=torch.ones(ROWS, GROUP))
        self.observations = observations
        self.rollout = SimpleNamespace(mates=(observations, torch.zeros(ROWS, actions)))


@torch.no_grad()
def estimates(learner, kind, answers):
    steps, spec = steps_of(kind), spec_of(kind)
    observations = list(map(torch.tensor, steps.observations))
    memory = None if steps.memory is None else torch.tensor(steps.memory)
    if "q" in answers:
        action = torch.tensor(np.tanh(answers.get("mean", np.zeros((ROWS, 0))))).float()
        both = [
            it(it.encode(observations), action) for it in (learner.critics, learner.target.network)
        ]
        assert torch.equal(*both)
        return both[0], answers["q"]
    if KINDS[kind].trainer == "poca":
        batch = GroupBatch(observations, spec.continuous_size + spec.mask_size)
        return learner.critic(batch)[:, 0], answers["value"]
    batch = SimpleNamespace(observations=observations, critic_memory=memory, actor_memory=memory)
    return learner.value(batch), answers["value"]


@pytest.mark.parametrize(
    ("release", "kind"),
    [
        *(("1.1.0", kind) for kind in ("normalized", "resnet", "everything", "shared", "poca")),
        *(("1.1.0", kind) for kind in ("sac", "sac-discrete")),
        *(("0.25.0", kind) for kind in ("entities", "memory", "poca", "sac")),
    ],
)
def test_a_resumed_run_has_their_step_actor_and_critic(go, theirs, release, kind):
    answers = answers_in(theirs(kind, release, stranded=True))
    result = go(kind, resume=True)
    learner = result.learners["A"]
    assert result.behaviors["A"]["training_steps"] == STEP
    assert_acts_as_they_did(ActorPolicy(learner.actor, deterministic=True), kind, answers)
    np.testing.assert_allclose(*estimates(learner, kind, answers), atol=1e-4)
    assert "reward signals" in notes(result)
    assert "critic" not in notes(result) and "optimizer's state" in notes(result)


@pytest.mark.parametrize(
    ("kind", "steps", "lost"),
    [
        ("poca-memory", 100, ["the critic"]),
        ("sac-image", 24, ["critics", "coefficient"]),
    ],
)
def test_what_has_no_place_here_is_named_and_the_run_goes_on(go, theirs, kind, steps, lost):
    theirs(kind)
    result = go(kind, STEP + steps, resume=True)
    assert all(each in notes(result) for each in lost)
    assert result.behaviors["A"]["updates"] > 1


def test_their_replay_is_named_once_and_not_looked_for(go, theirs):
    theirs("sac")
    hyper = KINDS["sac"].settings().get("hyperparameters", {}) | {"save_replay_buffer": True}
    result = go("sac", resume=True, behavior={"hyperparameters": hyper})
    assert "its replay" in notes(result) and not notes(result, "no-replay")


@pytest.mark.parametrize(
    ("release", "kind", "elo"), [("1.1.0", "plain", 1345.5), ("0.25.0", "entities", 1200)]
)
def test_lessons_and_elo_go_on_and_none_of_their_files_is_lost(go, theirs, release, kind, elo):
    run = theirs(kind, release)
    for name in "configuration.yaml", "run_logs/timers.json", f"A/A-{STEP}.pt", f"A/A-{STEP}.onnx":
        (run / name).write_text(name)
    before, heights = contents(run), []
    criteria = {"behavior": "A", "measure": "progress", "threshold": 1}
    lessons = [{"value": n, "completion_criteria": criteria} for n in (10, 20)] + [{"value": 30}]

    class Watching(SpecScene):
        def reset(self, engine):
            heights.append(engine.parameter("height", 0))
            return super().reset(engine)

    def sitting(steps=0, **flags):
        more = {"environment_parameters": {"height": {"curriculum": lessons}}}
        scene, behavior = Watching(spec_of(kind), teams=2), {"self_play": {}}
        return go(kind, steps, scene, more, behavior, resume=True, **flags).behaviors["A"]

    sitting(inference=True)
    assert sitting()["elo"] == elo
    assert sitting(STEP + 100)["updates"] > 1  # from our checkpoint, with attention of their width
    assert heights == [20] * 3
    del before["answers.json"]
    assert contents(run / "mlagents-backup") == before
    assert len(list(run.glob("mlagents-backup*"))) == 1


@pytest.mark.parametrize("stranded", [False, True])
def test_the_backup_has_their_models_though_ours_were_exported(go, theirs, command, stranded):
    run = theirs("plain", stranded=stranded)
    (run / f"A/A-{STEP}.pt").write_bytes((run / "A/checkpoint.pt").read_bytes())
    for sitting in () if stranded else ("first", "second"):
        assert command("export theirs").status == 0
        for model in "A.onnx", f"A/A-{STEP}.onnx":
            (run / model).write_text(f"{model} of their {sitting} sitting")
    before = {name: it for name, it in contents(run).items() if name.endswith(".onnx")}
    for path in "theirs", f"results/theirs/A/A-{STEP}.pt":
        assert command(f"export {path}").status == 0
    go("plain", resume=True)
    kept = contents(run / "mlagents-backup")
    assert {name: it for name, it in kept.items() if ".onnx" in name} == before


def test_a_run_that_ml_agents_has_replaced_gets_a_backup_of_its_own(go, theirs, stored):
    run = theirs("plain")
    go("plain", resume=True)
    newer = (stored / "0.25.0/plain/A/checkpoint.pt").read_bytes()
    (run / "A/checkpoint.pt").write_bytes(newer)
    go("plain", resume=True)
    assert (run / "mlagents-backup-2/A/checkpoint.pt").read_bytes() == newer
    assert (run / "mlagents-backup/A/checkpoint.pt").read_bytes() != newer


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"behavior": {"network_settings": {"hidden_units": 9}}}, r"\[9, 5\] here, \[8, 5\]"),
        ({"behavior": {"trainer_type": "poca"}}, "trained by ppo, and the config says poca"),
        ({"behavior": {"policy": "random"}}, "would overwrite its trained network"),
        ({"scene": SpecScene(spec_of("poca"))}, r"(?s)has changed.*branches: \[2, 3\] vs \[\]"),
    ],
)
def test_a_resume_that_doesnt_fit_changes_no_checkpoint(go, theirs, change, said):
    run = theirs("plain")
    before = contents(run / "A")
    with pytest.raises(InputError, match=said):
        go("plain", resume=True, **change)
    assert contents(run / "A") == before


@pytest.mark.parametrize("how", ["theirs", "theirs/A", "theirs/A/checkpoint.pt"])
@pytest.mark.parametrize("key", ["initialize_from", "init_path"])
def test_a_new_run_starts_from_their_run_folder_or_file(go, theirs, tmp_path, key, how):
    run = theirs("entities", "0.25.0", stranded=True)
    before, start = contents(run), {key: str(tmp_path / "results" / how)}
    result = go("entities", run_id="new", **({"behavior": start} if key == "init_path" else start))
    policy = ActorPolicy(result.learners["A"].actor, deterministic=True)
    assert_acts_as_they_did(policy, "entities", answers_in(run))
    assert result.behaviors["A"]["training_steps"] == 0 and contents(run) == before


@pytest.mark.parametrize("stranded", [False, True])
def test_their_skill_survives_a_new_value_and_a_new_sensor(go, theirs, stranded):
    """With no model, nothing says how the old values divided, but the game's sensors suggest it."""
    answers, spec = answers_in(theirs("vectors", stranded=stranded)), spec_of("vectors")
    grown = SensorSpec("VectorSensor_size5", (5,))
    spec = replace(spec, sensors=(SensorSpec("camera", (1, 20, 20)), spec.sensors[0], grown))
    result = go("vectors", scene=SpecScene(spec), run_id="new", initialize_from="theirs")
    steps = steps_of("vectors")
    first, second = map(torch.tensor, steps.observations)
    seen = [torch.ones(ROWS, 1, 20, 20), first, torch.cat([second, torch.ones(ROWS, 1)], dim=1)]
    policy, _ = result.learners["A"].actor(seen, torch.tensor(steps.action_mask))
    chances = torch.cat(policy.log_probs, dim=1).exp().detach()
    np.testing.assert_allclose(chances, answers["chances"], atol=1e-5)
    assert "was sensor 1, [4], which we take to be at 0-3" in notes(result, "changed-behavior")


@pytest.mark.parametrize("added", [(), (SensorSpec("added", (9,)),)])
def test_a_goal_that_their_network_ignored_is_no_change(go, theirs, added):
    theirs("goal-ignored")
    spec = spec_of("goal-ignored")
    scene = SpecScene(replace(spec, sensors=spec.sensors + added))
    result = go("goal-ignored", scene=scene, run_id="new", initialize_from="theirs")
    said = notes(result, "changed-behavior")
    assert "keeps the weights of sensor 1" in said if added else not said
