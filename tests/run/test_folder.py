"""What a run writes, where, and what it leaves alone."""

import errno
import subprocess
import sys

import filelock
import pytest
import yaml

from bridge.errors import InputError
from bridge.files import safe_name
from bridge.sim.local import LocalPlayers
from tests.link.helpers import ON_WINE
from tests.run.helpers import Hooks, Paid, contents, latest
from tests.scenes import Identity
from tests.training import read_json, small
from trainers import load_config, train

BRIEF = small(max_steps=100)
needs_links = pytest.mark.skipif(ON_WINE, reason="Wine makes neither links nor junctions")


def link(path, folder):
    if sys.platform == "win32":  # where a symbolic link takes an administrator
        subprocess.run(["cmd", "/c", "mklink", "/J", path, folder], check=True)
    else:
        path.symlink_to(folder)


def test_results_lie_where_ml_agents_puts_them(run, tmp_path):
    config = small(checkpoint_interval=400, keep_checkpoints=2) | {
        "environment_parameters": {"mass": 2}
    }
    result = run(config)
    files = set(contents(tmp_path / "run"))
    (events,) = (name for name in files if name.startswith("Identity/events.out.tfevents."))
    saved = [f"Identity/Identity-{n}.{end}" for n in (1600, 2000, "best") for end in ("pt", "onnx")]
    assert files - {events} == {
        *("Identity.onnx", "Identity/checkpoint.pt", "configuration.yaml", "summary.json"),
        *("run_logs/timers.json", "run_logs/training_status.json", *saved),
        *("metrics.csv", "report.html", "run_logs/episodes.json"),
    }
    assert result.models == {"Identity": tmp_path / "run" / "Identity.onnx"}
    status = read_json(tmp_path / "run/run_logs/training_status.json")
    assert [each["steps"] for each in status["Identity"]["checkpoints"]] == [1600, 2000]
    assert status["Identity"]["final_checkpoint"]["file_path"] == str(result.models["Identity"])
    assert status["mass"] == {"lesson_num": 0}
    written = load_config(tmp_path / "run/configuration.yaml")
    assert written.default_settings == load_config(config).default_settings


def test_a_drawn_seed_is_written_down(tmp_path):
    folder = train(BRIEF, players=LocalPlayers([Identity(1)]), results_dir=tmp_path).folder
    seed = yaml.safe_load((folder / "configuration.yaml").read_text())["env_settings"]["seed"]
    assert read_json(folder / "summary.json")["seed"] == seed >= 0


def test_a_second_run_overwrites_nothing(run, tmp_path):
    first, named = run(BRIEF, run_id=None), run(BRIEF)
    before = contents(first.folder), contents(named.folder)
    assert [run(BRIEF, run_id=None).folder.name for _ in range(2)] == ["ppo-2", "ppo-3"]
    with pytest.raises(InputError, match=r"already holds a run.*--resume.*--force"):
        run(BRIEF)
    assert (contents(first.folder), contents(named.folder)) == before


@pytest.mark.parametrize("flag", ["force", "resume"])
def test_among_several_default_runs_the_one_to_change_must_be_named(run, tmp_path, flag):
    first = run(BRIEF, run_id=None).folder
    assert run(BRIEF, run_id=None, **{flag: True}).folder == first
    run(BRIEF, run_id=None)
    before = contents(tmp_path)
    for config in BRIEF, load_config(BRIEF):
        with pytest.raises(InputError, match=r"Which run.*--run-id ppo-2"):
            run(config, run_id=None, **{flag: True})
    assert contents(tmp_path) == before
    assert run(BRIEF, run_id="ppo", **{flag: True}).folder == first


def test_a_force_in_a_config_erases_nothing(run, tmp_path, caplog):
    file = run(BRIEF).folder / "configuration.yaml"
    file.write_text(file.read_text().replace("force: false", "force: true"))
    before = contents(tmp_path)
    for config in file, yaml.safe_load(file.read_text()), load_config(file):
        with pytest.raises(InputError, match="Only --force on the command line"):
            run(config)
    assert contents(tmp_path) == before and "`force: true` is ignored" in caplog.text
    assert run(load_config(file, {"force": True})).status == "finished"


@pytest.mark.parametrize("flags", [{}, {"resume": True}, {"force": True}])
def test_a_sweeps_folder_is_never_a_runs(run, tmp_path, flags):
    (tmp_path / "run/run_logs").mkdir(parents=True)
    (tmp_path / "run/sweep.json").write_text("{}")
    with pytest.raises(InputError, match="holds a sweep"):
        run(BRIEF, **flags)
    assert list(contents(tmp_path)) == ["run/sweep.json"]


def test_a_disk_without_locks_is_an_error_and_no_endless_row_of_folders(run, tmp_path, monkeypatch):
    def refuse(lock, **_):
        assert not (tmp_path / "ppo-2").exists()
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with pytest.raises(InputError, match="No locks available"):
        run(BRIEF, run_id=None)


@pytest.mark.parametrize("name", ["Identity.onnx", "configuration.yaml", "metrics.csv"])
def test_a_folder_with_only_one_file_left_counts_as_a_run(run, tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text("a week's work")
    with pytest.raises(InputError, match="already holds a run"):
        run(BRIEF)
    with pytest.raises(InputError, match="no run to resume"):
        run(BRIEF, resume=True)


@pytest.mark.parametrize("flags", [{}, {"resume": True}, {"force": True}])
def test_two_trainers_cannot_share_a_folder(run, flags):
    refusals = []

    def intrude(*_):
        with pytest.raises(InputError) as caught:
            run(BRIEF, **flags)
        refusals.append(str(caught.value))

    assert run(BRIEF, callbacks=[Hooks(on_summary=intrude)]).status == "finished"
    assert "Another trainer is using" in refusals[0]


@needs_links
def test_force_removes_the_old_run_and_nothing_else(run, tmp_path):
    run(scene=Paid([1]))
    outside = run(BRIEF, run_id="other").folder
    link(tmp_path / "run/linked", outside / "Identity")
    kept = {"notes.txt", "Paid/Paid-shipped.onnx", "Paid/plots/curve.txt"}
    for name in kept:
        (tmp_path / "run" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "run" / name).write_text("mine")
    before = contents(outside)
    run(BRIEF, force=True)
    assert {it for it in contents(tmp_path / "run") if it.startswith(("Paid", "notes"))} == kept
    assert list(read_json(tmp_path / "run/summary.json")["behaviors"]) == ["Identity"]
    assert contents(outside) == before


@needs_links
def test_links_lead_no_write_out_of_the_run(run, tmp_path):
    precious = run(BRIEF, run_id="precious").folder
    before = contents(precious)
    (tmp_path / "results/run").mkdir(parents=True)
    link(tmp_path / "results/link", precious)
    link(tmp_path / "results/run/Identity", precious / "Identity")
    for run_id, message in ("link", "won't follow the link"), ("run", "is a link"):
        with pytest.raises(InputError, match=message):
            run(BRIEF, run_id=run_id, force=True, folder=tmp_path / "results")
    assert contents(precious) == before


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (BRIEF, {"inference": True}),
        (BRIEF, {"initialize_from": "run"}),
        (small(init_path="run/Identity/checkpoint.pt"), {}),
        (small(init_path="run"), {}),
        ({"behaviors": {"Misspelt": {}}}, {}),
        (BRIEF, {"scene": Paid([0], actions=0)}),  # no network can be built for it
    ],
)
def test_force_spares_the_old_run_unless_a_new_one_begins(
    run, tmp_path, monkeypatch, config, flags
):
    monkeypatch.chdir(tmp_path)
    before = contents(run(BRIEF).folder)
    with pytest.raises(InputError):
        run(config, force=True, **flags)
    assert contents(tmp_path / "run") == before


@pytest.mark.parametrize("run_id", ["..", "../up", "a/../..", "/abs", "C:\\x", ".", " ", "x" * 999])
def test_a_run_id_that_is_no_folder_name_is_refused(cli, tmp_path, run_id):
    status, said = cli("train", "small.yaml", "--run-id", run_id, "--force")
    assert status == 2, said
    assert list(contents(tmp_path)) == ["small.yaml"]


@pytest.mark.parametrize("run_id", ["my run.v2", "sweep/lr [1e-3]", "実験"])
def test_an_odd_run_id_resumes(run, tmp_path, run_id):
    run(BRIEF, run_id=run_id)
    assert run(small(max_steps=200), run_id=run_id, resume=True).folder == tmp_path / run_id
    assert latest(tmp_path / run_id).step == 208


def test_odd_behavior_names_stay_inside_the_run(run, tmp_path):
    names = ["../../up", "/abs", "..", "run_logs", "summary.json", "CON", "a [b]*", "é" * 200]
    result = run(BRIEF, Paid([1], names=names), run_id="a/b/run")
    assert all(name.startswith("a/b/run/") for name in contents(tmp_path))
    assert len(set(result.models.values())) == len(names)
    result = run(small(max_steps=200), Paid([1], names=names), run_id="a/b/run", resume=True)
    assert {name: it["training_steps"] for name, it in result.behaviors.items()} == dict.fromkeys(
        names, 200
    )
    assert all(it["steps"] > 200 for it in result.behaviors.values())
    run(BRIEF, run_id="a/b/run", force=True)
    assert not any((result.folder / safe_name(name)).exists() for name in names)


def test_names_that_differ_only_in_case_are_refused(run):
    with pytest.raises(InputError, match="would share a folder"):
        run(BRIEF, Paid([1], names=["Agent", "agent"]))


def test_a_results_folder_that_is_a_file_is_named(cli):
    status, said = cli("train", "small.yaml", "--results-dir", "small.yaml")
    assert status == 2
    assert "Can't create small.yaml" in said
