"""What differs on Windows. A test runs on every system unless it needs Windows' own calls."""

import io
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from bridge.files import is_link, safe_name, unlimited_form
from bridge.link.builds import find_program
from bridge.link.pool import PlayerPool
from bridge.link.settings import PlayerSettings
from tests.link.helpers import ON_WINE, is_alive, pids, python_build
from tests.run.commands import sends_ctrl_break
from tests.run.helpers import Hooks, Paid, latest
from tests.training import read_json, small, wait_until
from trainers.cli import main
from trainers.results.checkpoints import Checkpoint
from trainers.results.outputs import Output

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows' own calls")
BRIEF = small(max_steps=96)


@pytest.mark.parametrize(
    "name", ["a:b", "a?", "dot.", "NUL", "com¹", "CONOUT$", "aux .txt", "a\\b"]
)
def test_a_name_that_windows_forbids_is_spelt_otherwise(name):
    assert "%" in safe_name(name) and not set(safe_name(name)) & set(":?\\")


def test_the_form_of_a_path_that_has_no_limit():
    assert unlimited_form(r"C:\a\b") == unlimited_form(r"\\?\C:\a\b") == r"\\?\C:\a\b"
    assert unlimited_form(r"\\server\share\a") == r"\\?\UNC\server\share\a"


@pytest.mark.parametrize(
    ("tag", "links"), [(0xA0000003, True), (0x9000001A, False)], ids=["junction", "onedrive"]
)
def test_a_junction_is_a_link_but_a_folder_in_the_cloud_is_not(tmp_path, monkeypatch, tag, links):
    facts = SimpleNamespace(st_mode=tmp_path.lstat().st_mode, st_reparse_tag=tag)
    monkeypatch.setattr(Path, "lstat", lambda _: facts)
    assert is_link(tmp_path) == links


def test_a_run_lives_in_a_long_path_with_any_letters(run, cli, tmp_path, monkeypatch):
    if ON_WINE:  # whose GetFinalPathNameByHandle stops at 260 characters
        monkeypatch.setattr(Path, "resolve", Path.absolute)
    folder, scene = (
        tmp_path / "Jörg 山田" / ("deep" * 25) / ("er" * 40),
        Paid([1], names=["é" * 50]),
    )
    run(BRIEF, scene, folder, record=folder / "recorded")
    result = run(small(max_steps=200), scene, folder, resume=True)
    assert result.behaviors["é" * 50]["training_steps"] == 200
    assert len(str(next(result.folder.rglob("*-200.pt")))) > 260
    for command in "inspect", "export":
        assert cli(command, "run", "--results-dir", folder)[0] == 0
    assert run(BRIEF, scene, folder, run_id="next", initialize_from="run").status == "finished"
    assert run(BRIEF, scene, folder, force=True).status == "finished"


@pytest.fixture
def hold(monkeypatch):
    """Keeps a file open, as another program might. Other systems are made to mind that too."""
    monkeypatch.setattr("bridge.files._PAUSES", ())
    files = []
    for method in () if sys.platform == "win32" else ("replace", "unlink"):
        real = getattr(Path, method)

        def refusing(path, *more, real=real, **options):
            if any(Path(it.name) in (path, *more) and not it.closed for it in files):
                raise PermissionError(13, "Access is denied")
            return real(path, *more, **options)

        monkeypatch.setattr(Path, method, refusing)
    yield lambda path: files.append(path.open("rb")) or files[-1]
    for file in files:
        file.close()


def test_files_that_stay_open_elsewhere_cost_no_run_and_no_step(run, hold):
    folder = run(small(max_steps=1100)).folder
    names = "Identity/checkpoint.pt", "Identity/Identity-best.pt", "Identity.onnx", "summary.json"
    held = [hold(folder / name) for name in names]
    entry = run(resume=True, max_steps=2100).behaviors["Identity"]
    assert {"file-in-use", "no-model", "report-gaps"} <= {it["kind"] for it in entry["health"]}
    step = entry["training_steps"]
    assert (
        Checkpoint.read(folder / f"Identity/Identity-{step}.pt").step == step > latest(folder).step
    )

    release = Hooks(on_summary=lambda *_: [file.close() for file in held])
    run(resume=True, max_steps=2100, callbacks=[release])
    assert latest(folder).step == step


def test_force_goes_on_while_tensorboard_has_the_old_events_open(run, hold):
    hold(next(run(BRIEF).folder.rglob("events.*")))
    assert run(BRIEF, force=True).status == "finished"


def test_a_pipe_with_a_code_page_gets_no_error_and_documents_in_utf_8(tmp_path, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", pipe)
    (tmp_path / "c.yaml").write_text("behaviors: {走る: }", encoding="utf-8")
    assert main(["inspect", str(tmp_path / "c.yaml")]) == 0
    Output("-").write("走る")
    assert rb"\u8d70\u308b" in pipe.buffer.getvalue()
    assert pipe.buffer.getvalue().endswith("走る".encode())


@windows_only
@pytest.mark.parametrize("given", ["Game v1.2", "Game v1.2.exe", "GAME V1.2.EXE", ""])
def test_an_exe_starts_with_or_without_its_suffix(tmp_path, given):
    """Windows' own shell stands in for the game."""
    (folder := tmp_path / "Jörg 山田").mkdir()
    game = Path(shutil.copy(shutil.which("cmd.exe"), folder / "Game v1.2.exe"))
    assert game.samefile(*find_program(str(folder / given)))
    with PlayerPool(PlayerSettings(env=str(folder / given), log_folder=folder)) as pool:
        assert pids(pool)[0]
    assert not is_alive(pids(pool)[0])


PARENT = """
import subprocess
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print(child.pid, flush=True)
"""
TRAINER = """
import sys, time
from bridge.link.pool import PlayerPool
from bridge.link.settings import PlayerSettings
pool = PlayerPool(PlayerSettings(env=sys.argv[1], log_folder=sys.argv[2]))
sys.stdin.readline()
pool.close()
time.sleep(600)
"""


@windows_only
@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_even_a_players_orphan_ends_with_the_trainer(tmp_path, ending):
    output, build = tmp_path / "Player-0.out", python_build(tmp_path / "game", PARENT)
    command = [sys.executable, "-c", TRAINER, build, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as trainer:
        try:
            wait_until(lambda: output.exists() and output.read_text().endswith("\n"))
            orphan = int(output.read_text())
            assert is_alive(orphan)
            if ending == "killed":
                psutil.Process(trainer.pid).kill()
            else:
                trainer.stdin.close()
            wait_until(lambda: not is_alive(orphan), 60)
        finally:
            trainer.kill()


PRESS = """
import ctypes, os, sys, trainers
from tests.link.helpers import pids

class Press(trainers.Callback):
    def on_summary(self, run, behavior, summary):
        if summary.full:  # to every process of this console, as the keys do
            sharers = (ctypes.c_uint32 * 16)()
            ctypes.windll.kernel32.GetConsoleProcessList(sharers, 16)
            assert os.getpid() in sharers and pids(run.source.players)[0] not in sharers
            assert ctypes.windll.kernel32.GenerateConsoleCtrlEvent(int(sys.argv[2]), 0)

ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # whoever started us may ignore it
config = {"default_settings": {"summary_freq": 500, "max_steps": 20_000}}
trainers.train(config, env="builtin:balance", results_dir=sys.argv[1], callbacks=[Press()])
"""


@windows_only
@pytest.mark.parametrize(
    "key", ["0", pytest.param("1", marks=sends_ctrl_break)], ids=["ctrl-c", "ctrl-break"]
)
def test_a_key_in_a_console_saves_the_run_and_spares_the_player(tmp_path, key):
    command = [sys.executable, "-c", PRESS, str(tmp_path), key]
    done = subprocess.run(command, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW)
    assert done.returncode == 0, done.stderr
    summary = read_json(tmp_path / "ppo/summary.json")
    assert summary["status"] == "stopped"
    assert (
        latest(tmp_path / "ppo", "Balance").step
        == summary["behaviors"]["Balance"]["training_steps"]
    )
    assert b"KeyboardInterrupt" not in (tmp_path / "ppo/run_logs/Player-0.out").read_bytes()


@windows_only
def test_the_signal_of_ctrl_break_saves_the_run(run):
    result = run(callbacks=[Hooks(on_summary=lambda *_: signal.raise_signal(signal.SIGBREAK))])
    assert (result.status, latest(result.folder).step) == ("stopped", 1008)


CLOSE = """
import ctypes, os, sys, threading, trainers
from bridge.system import signal_when_console_closes

def close():
    "As Windows does: the handler has a new thread, and the process ends when it returns."
    signal_when_console_closes()(2)
    os._exit(3)

class Close(trainers.Callback):
    def on_summary(self, run, behavior, summary):
        if summary.full:
            threading.Thread(target=close, daemon=True).start()

config = {"default_settings": {"summary_freq": 500, "max_steps": 20_000}}
trainers.train(config, env="builtin:balance", results_dir=sys.argv[1], callbacks=[Close()])
"""


@windows_only
def test_closing_the_console_saves_the_run(tmp_path):
    done = subprocess.run([sys.executable, "-c", CLOSE, str(tmp_path)], capture_output=True)
    assert done.returncode == 0, done.stderr
    summary = read_json(tmp_path / "ppo/summary.json")
    steps = summary["behaviors"]["Balance"]["training_steps"]
    assert (summary["status"], latest(tmp_path / "ppo", "Balance").step) == ("stopped", steps)
