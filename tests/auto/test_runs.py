"""Whole runs with `--auto`."""

from dataclasses import replace
from types import SimpleNamespace

import onnx
import pytest
import yaml

from bridge import BehaviorSpec, InputError, SensorSpec
from bridge.recordings.dataset import open_dataset
from bridge.sim.local import LocalPlayers
from tests.features.scenes import Duel, StopWhen, record
from tests.features.test_curriculum import School, lessons
from tests.run.helpers import same
from tests.scenes import Identity, SpecScene
from tests.training import small, train_on
from trainers import train
from trainers.algorithms.sac import SAC
from trainers.config import Traits
from trainers.results.checkpoints import Checkpoint
from trainers.results.folder import LATEST, RunFolder
from trainers.run.saving import Saver

SPEC = BehaviorSpec("A", (SensorSpec("x", (3,)),), 1, (2,))
QUICK = {"network_settings": {"hidden_units": 16}, "game_speed": 9000, "max_steps": 1200}
MEMORY = {"network_settings": {"hidden_units": 16, "memory": {"memory_size": 8}}, "max_steps": 1500}


def auto(scene, folder, settings=QUICK, **flags):
    config = {"default_settings": {"game_speed": 9000, **settings}}
    return train_on(scene, config, folder, auto=True, **flags)


def saved_settings(result):
    return yaml.safe_load((result.folder / "configuration.yaml").read_text("utf-8"))["behaviors"]


@pytest.mark.parametrize(
    ("settings", "options", "trainer"),
    [
        (QUICK, {}, "xqc"),
        (QUICK | MEMORY, {}, "xqc"),
        (MEMORY | {"trainer_type": "ppo"}, {}, "ppo"),
        (MEMORY | {"trainer_type": "poca"}, {"group_size": 2}, "poca"),
    ],
)
def test_the_saved_config_trains_the_same_weights(tmp_path, settings, options, trainer):
    first = auto(SpecScene(SPEC, 5, **options), tmp_path, settings)
    saved = saved_settings(first)["A"]
    assert (saved["trainer_type"], saved["auto"]) == (trainer, False)
    config = first.folder / "configuration.yaml"
    again = train_on(SpecScene(SPEC, 5, **options), config, tmp_path, run_id="again")
    assert first.behaviors["A"]["updates"] > 0
    accounts = first.behaviors["A"]["step_accounts"]
    assert sum(accounts.values()) == first.behaviors["A"]["steps"]
    at_random = saved["probe_steps"] + 5  # each agent had a decision under way when it ended
    assert accounts.get("probe") == (None if trainer == "xqc" else at_random)
    assert first.models["A"].read_bytes() == again.models["A"].read_bytes()


class TimedScene(SpecScene):
    """Each step takes 20 ms of the collector's clock, and the first takes 15 s more."""

    now = 0.0

    def step(self, actions, engine):
        self.now += 0.02 if self.now else 15.02
        return super().step(actions, engine)


def test_the_measured_speed_is_saved_and_gives_the_same_plan_when_stated(
    tmp_path, monkeypatch, caplog
):
    scene, settings = TimedScene(SPEC, 20), QUICK | {"game_speed": None, "probe_steps": 200}
    settings["max_steps"] = 220
    clock = SimpleNamespace(perf_counter=lambda: scene.now, thread_time=lambda: 0.0)
    monkeypatch.setattr("bridge.collector.time", clock)
    first = auto(scene, tmp_path, settings)
    assert saved_settings(first)["A"]["game_speed"] == 1000
    by_flag = auto(SpecScene(SPEC, 20), tmp_path, settings, game_speed=1000, run_id="flag")
    stated, measured = saved_settings(by_flag), saved_settings(first)
    paces = [each["A"]["hyperparameters"].pop("keeps_pace") for each in (stated, measured)]
    assert stated == measured and paces == [False, True]
    train_on(SpecScene(SPEC, 20), first.folder / "configuration.yaml", tmp_path, run_id="file")
    assert "has no effect" not in caplog.text


def test_the_probe_counts_as_steps_and_is_learnt_from(tmp_path, caplog):
    caplog.set_level("INFO")
    result = auto(scene := SpecScene(SPEC), tmp_path)
    assert saved_settings(result)["A"]["probe_steps"] == 120
    assert result.learners["A"].replay.transitions == result.behaviors["A"]["training_steps"]
    assert result.behaviors["A"]["training_steps"] == scene.decisions == 1200
    assert "After 120 steps, A gets xqc" in caplog.text


@pytest.mark.parametrize("flags", [{"auto": True}, {}])
def test_a_resumed_run_keeps_its_choices_though_the_scene_has_grown(tmp_path, flags):
    settings = {"network_settings": {"hidden_units": 16}, "max_steps": 1040}
    first = auto(SpecScene(SPEC), tmp_path, settings)
    before = saved_settings(first)["A"]
    config = {"default_settings": settings | {"max_steps": 1100}}
    second = train_on(SpecScene(SPEC, 120), config, tmp_path, resume=True, **flags)
    assert saved_settings(second)["A"] == before | {"max_steps": 1100}
    assert second.learners["A"].replay.loaded > 1000


TINY = QUICK | {"max_steps": 40}


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"trainer_type": "ppo"}, "'A' was trained by xqc, and the config says ppo"),
        ({"hyperparameters": {"beta": 0.1}}, r"(?s)resumes with xqc.*beta.*--initialize-from"),
    ],
)
def test_resuming_as_another_trainer_names_the_first_one(tmp_path, keys, problem):
    auto(SpecScene(SPEC), tmp_path, TINY)
    with pytest.raises(InputError, match=problem):
        auto(SpecScene(SPEC), tmp_path, TINY | keys, resume=True)


def test_a_gamma_that_is_written_at_a_resume_is_used_as_it_is(tmp_path):
    auto(SpecScene(SPEC), tmp_path, TINY)
    settings = TINY | {"max_steps": 60, "reward_signals": {"extrinsic": {"gamma": 0.97}}}
    learner = auto(SpecScene(SPEC), tmp_path, settings, resume=True).learners["A"]
    assert learner.signals.gammas == pytest.approx([0.97])


def test_a_new_game_speed_at_a_resume_is_said_to_be_ignored(tmp_path, caplog):
    auto(SpecScene(SPEC), tmp_path, TINY)
    auto(SpecScene(SPEC), tmp_path, TINY, resume=True, max_steps=60)
    assert "--game-speed" not in caplog.text
    auto(SpecScene(SPEC), tmp_path, TINY, resume=True, max_steps=80, game_speed=100)
    assert "--game-speed is ignored for 'A'" in caplog.text


def test_resuming_imports_no_code_that_only_the_checkpoint_names(tmp_path):
    path = auto(SpecScene(SPEC), tmp_path, TINY).folder / "A" / LATEST
    saved = Checkpoint.read(path)
    saved.chosen["network_settings"]["custom_network"] = "absent.py:Net"
    saved.chosen["trainer_type"] = "absent.py:Learner"
    path.write_bytes(saved.to_bytes())
    learner = auto(SpecScene(SPEC), tmp_path, TINY, resume=True).learners["A"]
    assert learner.actor.settings.custom_network is None
    saved.trainer_type = "absent.py:Learner"
    path.write_bytes(saved.to_bytes())
    with pytest.raises(InputError, match="Resuming runs that code, so name it in the config"):
        auto(SpecScene(SPEC), tmp_path, TINY, resume=True)


def test_a_run_that_is_stopped_in_its_probe_resumes(tmp_path):
    stop = StopWhen(lambda run: any(each.step > 20 for each in run.behaviors.values()))
    assert auto(SpecScene(SPEC), tmp_path, callbacks=[stop]).status == "stopped"
    assert auto(SpecScene(SPEC), tmp_path, resume=True).behaviors["A"]["updates"] > 0


def test_a_probe_that_no_learner_got_is_counted_as_a_probe(tmp_path):
    stop = StopWhen(lambda run: any(each.step > 20 for each in run.behaviors.values()))
    report = auto(SpecScene(SPEC), tmp_path, callbacks=[stop]).behaviors["A"]
    assert report["step_accounts"]["probe"] == report["training_steps"] == 24
    assert "given_to_learner" not in report["step_accounts"]


class OnPolicy(SAC):
    traits = Traits(on_policy=True)


def test_a_users_on_policy_learner_gets_none_of_the_probe(tmp_path):
    settings = TINY | {"trainer_type": f"{__name__}:OnPolicy", "probe_steps": 16}
    result = auto(SpecScene(SPEC), tmp_path, settings)
    assert result.behaviors["A"]["step_accounts"]["probe"] == 16 + 4  # 4 were under way
    assert result.learners["A"].replay.transitions == 20


def test_a_trained_model_plays_the_probe_and_keeps_its_weights(tmp_path):
    old = train_on(Identity(0, (3,)), small(max_steps=5000), tmp_path, run_id="old")
    stop = StopWhen(lambda run: any(each.step > 200 for each in run.behaviors.values()))
    scene, settings = Identity(0, (3,)), {"max_steps": 1000}
    new = auto(scene, tmp_path, settings, initialize_from="old", callbacks=[stop])
    assert scene.score > 0.8
    assert same(*(each.learners["Identity"].actor.state_dict() for each in (old, new)))


def test_xqc_without_auto_does_not_play_an_earlier_model_at_random(tmp_path):
    train_on(Identity(0, (3,)), small(max_steps=5000), tmp_path, run_id="old")
    network = small()["default_settings"]["network_settings"]
    xqc = {"trainer_type": "xqc", "network_settings": network, "max_steps": 3000}
    xqc["hyperparameters"] = {"buffer_init_steps": 3000}
    train_on(scene := Identity(0, (3,)), {"default_settings": xqc}, tmp_path, initialize_from="old")
    assert scene.score > 0.8


def test_a_kill_in_the_probe_does_not_lose_the_model_that_it_starts_from(tmp_path):
    old = train_on(Identity(0, (3,)), small(max_steps=600), tmp_path, run_id="old")
    path, left_by_a_kill = tmp_path / "ppo" / "Identity" / LATEST, []
    stop = StopWhen(lambda _: path.exists() and not left_by_a_kill.append(path.read_bytes()))
    auto(Identity(0, (3,)), tmp_path, {"max_steps": 1000}, initialize_from="old", callbacks=[stop])
    path.write_bytes(left_by_a_kill[0])
    assert Checkpoint.read(path).kind is None
    new = auto(Identity(0, (3,)), tmp_path, {"max_steps": 200}, resume=True)
    assert same(*(each.learners["Identity"].actor.state_dict() for each in (old, new)))


def test_each_behavior_gets_its_own_choices(tmp_path):
    crowd = BehaviorSpec("Crowd", SPEC.sensors, 2)
    players = LocalPlayers([SpecScene(SPEC, 60), SpecScene(crowd, 120)], 1)
    config = {"default_settings": {"trainer_type": "auto", "max_steps": 1100, "game_speed": 500}}
    config["behaviors"] = {"Crowd": {"max_steps": 6000, "hyperparameters": {"beta": 0.01}}}
    result = train(config, players=players, results_dir=tmp_path, seed=1)
    trainers = {name: it["trainer_type"] for name, it in saved_settings(result).items()}
    assert trainers == {"A": "xqc", "Crowd": "ppo"}
    assert all(each["updates"] for each in result.behaviors.values())


def test_a_line_before_the_speed_is_known_gives_none(tmp_path, caplog):
    caplog.set_level("INFO", "trainers")
    auto(SpecScene(SPEC), tmp_path, QUICK | {"trainer_type": "ppo", "summary_freq": 10})
    first, *_, later, _ = (line for line in caplog.messages if line.startswith("A: step"))
    assert "steps/s" not in first and "steps/s" in later


def test_self_play_begins_after_the_probe(tmp_path):
    result = auto(Duel(), tmp_path, {"self_play": {}, "max_steps": 4000})
    assert result.behaviors["Duel"]["elo"] > 1200


def test_an_opponent_that_is_still_in_its_probe_is_not_reported_missing(tmp_path, caplog):
    slow = SpecScene(BehaviorSpec("Slow", SPEC.sensors, 2), 1, teams=2)
    players = LocalPlayers([SpecScene(SPEC, 16), slow], 1)
    settings = TINY | {"self_play": {"team_change": 16}, "probe_steps": 16}
    config = {"default_settings": settings, "behaviors": {"A": {"max_steps": 200}}}
    result = train(config, players=players, results_dir=tmp_path, seed=1, auto=True)
    assert "has no opponent" not in caplog.text
    assert "elo" in result.behaviors["Slow"]


def test_a_curriculum_holds_in_the_probe_and_moves_on_after_it(tmp_path):
    config = {"default_settings": QUICK | {"summary_freq": 250}}
    config |= lessons({"measure": "progress", "threshold": 0.3})
    train_on(school := School(), config, tmp_path, auto=True)
    assert school.seen[0] == 0 and 0.3 * 1200 < school.began(1) <= 532


def test_demonstrations_and_recording_work(tmp_path):
    demo = record(SpecScene(SPEC), tmp_path / "demo", 300)
    settings = QUICK | {"behavioral_cloning": {"demo_path": demo}, "max_steps": 1040}
    settings["reward_signals"] = {"extrinsic": {}, "gail": {"demo_path": demo, "strength": 0.1}}
    result = auto(SpecScene(SPEC), tmp_path, settings, record=tmp_path / "played")
    assert result.learners["A"].signals.names == ["extrinsic", "gail"]
    assert result.behaviors["A"]["updates"] > 0
    assert (
        sum(len(each.transitions) for each in open_dataset(tmp_path / "played").read("A")) == 1040
    )


def test_replay_fits_the_memory_budget_with_no_warning(tmp_path, caplog):
    result = auto(SpecScene(SPEC), tmp_path, QUICK | {"max_steps": 100}, memory_budget="3MB")
    assert 1000 < result.learners["A"].replay.table.capacity < 10_000
    assert "It is cut" not in caplog.text


def test_a_behavior_that_gets_ppo_leaves_its_memory_to_the_others(tmp_path, caplog):
    def capacity(run_id, crowds, steps=200, **flags):
        scenes = [SpecScene(BehaviorSpec(f"Crowd{n}", SPEC.sensors, 2), 120) for n in range(crowds)]
        config = {"default_settings": TINY, "behaviors": {"A": {"max_steps": steps}}}
        config["behaviors"] |= {
            each.spec.name: {"hyperparameters": {"beta": 0.01}} for each in scenes
        }
        players = LocalPlayers([SpecScene(SPEC), *scenes], 1)
        flags |= {"run_id": run_id, "results_dir": tmp_path, "memory_budget": "6MB"}
        return train(config, players=players, seed=1, **flags).learners["A"].replay.table.capacity

    alone = capacity("alone", 0, auto=True)
    assert capacity("together", 3, auto=True) == alone
    assert capacity("together", 3, 220, resume=True, auto=True) == alone
    assert capacity("together", 3, 240, resume=True) == alone
    assert "It is cut" not in caplog.text


# Those of Unity's own example models, and the Tanh of its SAC.
SAFE = """Add ArgMax Cast Clip Concat Constant Conv Div Exp Gemm Identity LSTM LeakyRelu Less Log
MatMul Mul Multinomial Pow RandomNormalLike ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax
Sqrt Squeeze Sub Transpose Tanh"""


def test_the_model_uses_only_operators_that_unity_is_known_to_run(tmp_path):
    sensors = (
        SensorSpec("goal", (2,), goal=True),
        SensorSpec("things", (4, 3), variable_length=True),
        SensorSpec("camera", (3, 20, 20), "uint8"),
    )
    result = auto(SpecScene(BehaviorSpec("A", sensors, 2, (2, 3))), tmp_path, {"max_steps": 40})
    used = {node.op_type for node in onnx.load(result.models["A"]).graph.node}
    assert {"Conv", "Softmax"} <= used <= set(SAFE.split())


def test_behaviors_whose_probes_end_together_are_saved_once(tmp_path, monkeypatch):
    built, written = [], []
    monkeypatch.setattr(RunFolder, "write_text", lambda _, name, text: written.append(name))

    def save(saver, behaviors, numbered):
        built.append(sum(each.learner is not None for each in behaviors))

    monkeypatch.setattr(Saver, "save", save)
    settings = QUICK | {"trainer_type": "ppo", "max_steps": 200}
    players = LocalPlayers([SpecScene(replace(SPEC, name=name)) for name in "ABC"], 1)
    train({"default_settings": settings}, auto=True, players=players, results_dir=tmp_path)
    assert built == [0, 3, 3]
    assert written.count("configuration.yaml") == 1


@pytest.mark.parametrize(("changes", "trainer"), [([], "xqc"), (["auto=false"], "ppo")])
def test_no_config_means_auto(tmp_path, changes, trainer):
    result = train_on(SpecScene(SPEC), None, tmp_path, max_steps=40, set=changes)
    assert type(result.learners["A"]).__name__.lower() == trainer
