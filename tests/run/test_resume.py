"""Checkpoints: what they hold, resuming from them, and starting from their weights."""

import math
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from bridge.errors import InputError
from tests.run.helpers import Hooks, Paid, contents, latest, likeliest, same
from tests.scenes import Identity
from tests.training import read_json, small, train_on
from trainers import ActorPolicy, train
from trainers.results.checkpoints import Checkpoint

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint-v1.pt"
NORMALIZED = small(network_settings={"normalize": True})


def at_start(seen):
    """Notes the weights that a run has before it learns anything."""

    def note(run, behavior, team):
        seen.update({name: it.clone() for name, it in behavior.learner.state_dict().items()})

    return [Hooks(on_team=note)]


def test_a_seed_repeats_a_run_whenever_it_saves_and_however_slow_the_game(run, monkeypatch):
    first = run(NORMALIZED, run_id="first")
    monkeypatch.setattr("trainers.run.loop._PATIENCE", 1e-3)
    again = run(NORMALIZED, run_id="again", checkpoint_seconds=1e-3)
    other = run(NORMALIZED, run_id="other", seed=2)
    assert first.behaviors == again.behaviors
    assert same(latest(first.folder).learner, latest(again.folder).learner)
    assert not same(latest(first.folder).learner, latest(other.folder).learner)


def test_resuming_restores_weights_optimizer_normalizer_and_generators(run):
    learner = run(NORMALIZED).learners["Identity"]
    expected = learner.policy.rng.random(), float(torch.rand(1)), learner.updates
    seen, draws = {}, []

    def draw(run):
        resumed = run.behaviors["Identity"].learner
        draws.append((resumed.policy.rng.random(), float(torch.rand(1)), resumed.updates))

    run(
        NORMALIZED,
        seed=2,
        max_steps=2100,
        resume=True,
        callbacks=[*at_start(seen), Hooks(on_start=draw)],
    )
    assert draws == [expected]
    assert same(seen, learner.state_dict())
    assert seen["optimizer.step"] == learner.updates > 0
    assert any(name.endswith("_extra_state") and it[-1] > 2000 for name, it in seen.items())


def test_counts_and_schedules_run_on_across_a_resume(run):
    config = small(hyperparameters={"learning_rate_schedule": "linear"}, max_steps=4000)
    scenes, rates = [Identity(1), Identity(1)], []
    stop = Hooks(on_summary=lambda run, _, summary: summary.step >= 2000 and run.stop())
    before = run(config, scenes[0], callbacks=[stop])
    note = Hooks(on_summary=lambda *it: rates.append(it[2].series["Policy/Learning Rate"].value))
    after = run(config, scenes[1], resume=True, callbacks=[note])
    assert (before.status, after.status) == ("stopped", "finished")
    entry = read_json(after.folder / "summary.json")["behaviors"]["Identity"]
    assert entry["training_steps"] == entry["episodes"]["terminal"] == 4000
    assert entry["steps"] == 4000 + 2 * 16  # each sitting ends with a decision for every agent
    assert entry["updates"] == 2 * before.behaviors["Identity"]["updates"]
    assert 0 < rates[1] < rates[0] < 5e-3 / 2


def test_counters_pass_32_bits(run, tmp_path):
    saved = latest(run().folder)
    saved.step = saved.updates = saved.metrics["steps"] = 2**33
    (tmp_path / "run/Identity/checkpoint.pt").write_bytes(saved.to_bytes())
    entry = run(resume=True, max_steps=2**33 + 1024).behaviors["Identity"]
    assert entry["training_steps"] == 2**33 + 1024
    assert entry["steps"] > 2**33 + 1024 > entry["updates"] > 2**33


def test_a_finished_run_says_that_nothing_is_left(run, caplog):
    before = run()
    assert run(resume=True).behaviors["Identity"]["steps"] == before.behaviors["Identity"]["steps"]
    assert "already reached its max_steps" in caplog.text


def test_a_resume_names_each_setting_that_differs_from_before(run, caplog):
    run(max_steps=200, set="hyperparameters.beta=0.02", parameter="mass=2")
    run(max_steps=400, resume=True)
    said = [each for each in caplog.messages if ", and is now " in each]
    assert "default_settings.hyperparameters.beta was 0.02, and is now 0.005." in said
    assert "max_steps" in said[1] and all("mass" in each for each in said[2:]) and said[2:]


@pytest.mark.parametrize("auto", [False, True])
def test_a_resume_with_no_config_goes_on_with_the_runs_own(run, tmp_path, auto):
    before = run(max_steps=200, auto=auto, set="hyperparameters.beta=0.02", parameter="mass=2")
    saved = (before.folder / "configuration.yaml").read_text()
    configs = []
    note = Hooks(on_start=lambda run: configs.append(run.config))
    flags = {"run_id": "run", "resume": True, "max_steps": 400, "callbacks": [note]}
    after = train_on(Identity(1, (2,)), None, tmp_path, **flags)
    assert after.behaviors["Identity"]["training_steps"] >= 400
    now = (after.folder / "configuration.yaml").read_text()
    assert now.replace("max_steps: 400", "max_steps: 200").replace("resume: true", "") == (
        saved.replace("resume: false", "")
    )
    assert configs[0].for_behavior("Identity").auto == auto


def test_a_resume_imports_no_code_that_only_the_runs_config_names(run, tmp_path):
    path = run({"default_settings": {}}, max_steps=100).folder / "configuration.yaml"
    path.write_text(path.read_text().replace("policy: null", "policy: absent.py:act"))
    result = train_on(Identity(1, (2,)), None, tmp_path, run_id="run", resume=True, max_steps=200)
    assert result.behaviors["Identity"]["training_steps"] >= 200


def test_watching_a_run_leaves_its_players_log(run, tmp_path):
    log = run(max_steps=100).folder / "run_logs/Player-0.out"
    log.write_text("of the training")
    stop = Hooks(on_start=lambda run: run.stop())
    flags = {"results_dir": tmp_path, "run_id": "run", "resume": True, "inference": True}
    train(env="builtin:balance", callbacks=[stop], **flags)
    assert log.read_text() == "of the training"


def test_watching_a_run_changes_none_of_its_files(run):
    folder = run().folder
    before = contents(folder)
    stop = Hooks(on_summary=lambda run, *_: run.stop())
    watched = run(resume=True, inference=True, seed=2, callbacks=[stop])
    assert watched.behaviors["Identity"]["steps"] > 3000
    assert contents(folder) == before


def test_inference_with_nothing_to_load_says_so(run, tmp_path):
    with pytest.raises(InputError, match="--inference has nothing to play"):
        run(inference=True)
    assert not (tmp_path / "run").exists()
    run(max_steps=96)
    with pytest.raises(InputError, match="nothing to play for 'Paid'"):
        run(scene=Paid([0]), resume=True, inference=True)


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
def test_a_checkpoint_that_is_not_finite_is_neither_resumed_nor_played(run, value):
    path = run(max_steps=96).folder / "Identity/checkpoint.pt"
    saved = Checkpoint.read(path)
    saved.learner["critic.head.bias"][0] = value
    path.write_bytes(saved.to_bytes())
    for flags in {"resume": True}, {"initialize_from": "run", "run_id": "other"}:
        with pytest.raises(InputError, match=r"NaN or an infinity in critic\.head\.bias"):
            run(**flags)
    saved.actor()
    saved.learner["actor.log_std"][0] = value
    with pytest.raises(InputError, match=r"NaN or an infinity in actor\.log_std"):
        saved.actor()


def test_a_lower_keep_checkpoints_deletes_none_that_were_kept(run):
    folder = run(small(checkpoint_interval=96, keep_checkpoints=0), max_steps=480).folder
    before = set(folder.glob("Identity/Identity-*.pt"))
    run(small(checkpoint_interval=96, keep_checkpoints=2), max_steps=576, resume=True)
    assert len(before) == 5 and before < set(folder.glob("Identity/Identity-*.pt"))


def test_checkpoints_are_written_by_the_clock(run, tmp_path):
    steps = set()

    def look(run, harvest):
        if harvest.experience:
            steps.add(latest(run.folder.path).step)

    run(checkpoint_seconds=1e-6, callbacks=[Hooks(on_harvest=look)])
    assert len(steps) > 3
    assert len(latest(tmp_path / "run").history) == 1  # they push out no numbered one


@pytest.mark.parametrize(
    ("config", "scene", "message"),
    [
        (
            small(network_settings={"hidden_units": 9}),
            None,
            r"actor\.\S+weight: \[9, 3\] here, \[32, 3\]",
        ),
        (small(network_settings={"num_layers": 2}), None, r"actor\.\S+: not in the checkpoint"),
        (small(trainer_type="poca"), None, "trained by ppo, and the config says poca"),
        (small(policy="random"), None, "would overwrite its trained network"),
        (small(), Identity(2, (2,)), r"(?s)sensor 0: .*continuous actions: 1 vs 2"),
    ],
)
def test_a_resume_that_does_not_fit_says_where(run, config, scene, message):
    folder = run(max_steps=600).folder
    before = latest(folder)
    with pytest.raises(InputError, match=message):
        run(config, scene, resume=True)
    assert same(latest(folder).learner, before.learner)


def test_initializing_takes_the_weights_but_no_step_or_optimizer(run):
    source, seen = latest(run(NORMALIZED, run_id="source").folder).learner, {}
    result = run(NORMALIZED, initialize_from="source", max_steps=96, callbacks=at_start(seen))
    fresh = {name: torch.zeros_like(seen[name]) for name in seen if "optimizer" in name}
    assert same(seen, source | fresh)
    assert result.behaviors["Identity"]["training_steps"] == 96


def test_initializing_loads_what_fits_and_says_what_does_not(run, caplog):
    source, seen = latest(run(NORMALIZED, run_id="source").folder).learner, {}
    config = small(init_path="Identity-best.pt", max_steps=96)
    caplog.set_level("INFO", "bridge")
    run(config, Identity(0, (3,)), initialize_from="source", callbacks=at_start(seen))
    assert "Identity-best.pt" in caplog.text
    assert "branch 0 keeps the 2 choices of branch 0" in caplog.text
    assert "no place for some of that one's weights" in caplog.text
    first = next(name for name in seen if name.startswith("actor.body") and "weight" in name)
    assert torch.equal(seen[first], source[first])
    deeper = small(network_settings={"num_layers": 2}, max_steps=96)
    run(deeper, initialize_from="source", run_id="deeper")
    assert "Some weights of its actor and critic start afresh" in caplog.text
    assert "actor.body" not in caplog.text


def test_a_callback_keeps_state_and_learns_at_once_what_cannot_be_kept(run):
    restored = []
    keeper = Hooks(
        state=lambda behavior: {"mean": np.float64(0.5), "seen": [np.int64(behavior.step), 2**100]},
        restore=lambda behavior, state: restored.append(state),
    )
    run(max_steps=96, callbacks=[keeper])
    run(max_steps=96, callbacks=[keeper], resume=True)
    assert restored == [{"mean": 0.5, "seen": [96, 2**100]}]
    with pytest.raises(InputError, match="can't hold the ndarray at Identity/parts/Hooks/table"):
        run(run_id="other", callbacks=[Hooks(state=lambda _: {"table": np.zeros(3)})])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def flip_a_weight(path):
    weights = Checkpoint.read(path).learner["actor.mean_head.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, bytes([weights[0] ^ 1]) + weights[1:]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-99]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (flip_a_weight, "is damaged"),
        (lambda path: torch.save(Trap(path.with_name("ran")), path), "more than tensors"),
        (lambda path: torch.save({"Policy": {}}, path), "isn't a playbridge checkpoint"),
        (lambda path: torch.save({"playbridge_checkpoint": 999}, path), "Upgrade playbridge"),
        (Path.unlink, "is missing. Copy Identity-96.pt"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_a_numbered_one_mends_it(run, spoil, message):
    path = run(max_steps=96).folder / "Identity/checkpoint.pt"
    spoil(path)
    with pytest.raises(InputError, match=message):
        run(resume=True)
    assert not path.with_name("ran").exists()
    shutil.copy(path.with_name("Identity-96.pt"), path)
    assert run(resume=True, max_steps=192).behaviors["Identity"]["episodes"]["terminal"] == 192


def test_a_format_1_checkpoint_still_plays_and_resumes(run, tmp_path):
    """The fixture is never rewritten: a change that fails here needs a new format and a reader
    for this one. It is PPO on `Identity(1, (2,))`, stopped in mid-period."""
    policy = ActorPolicy(Checkpoint.read(FIXTURE).actor(), deterministic=True)
    actions = likeliest(policy, [[0.5, 1, 0], [-0.5, 0, 1]])
    np.testing.assert_allclose(actions, [[0.5112, 0], [-0.50956, 1]], atol=1e-4)

    (tmp_path / "run/Identity").mkdir(parents=True)
    shutil.copy(FIXTURE, tmp_path / "run/Identity/checkpoint.pt")
    config = small(network_settings={"normalize": True, "hidden_units": 8}, max_steps=21_000)
    entry = run(config, resume=True).behaviors["Identity"]
    assert entry["episodes"]["terminal"] == entry["training_steps"] == 21_008
    assert entry["mean_reward"] > 0.8  # an untrained policy gets 0.5
