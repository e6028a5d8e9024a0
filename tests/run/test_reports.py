"""TensorBoard, summary.json and the screen."""

import os
import re
import select
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from bridge.players import Aggregation, Stat
from bridge.specs import BehaviorSpec, SensorSpec
from tests.run.commands import posix_only
from tests.run.helpers import Hooks, Paid, board
from tests.scenes import SpecScene
from tests.training import read_json, small

SPEC = BehaviorSpec("Walker", (SensorSpec("eye", (3,)),), 2)
STOCK_TAGS = {
    *("Environment/Cumulative Reward", "Environment/Episode Length", "Policy/Entropy"),
    *("Policy/Learning Rate", "Policy/Extrinsic Reward", "Policy/Extrinsic Value Estimate"),
    *("Policy/Epsilon", "Policy/Beta", "Losses/Policy Loss", "Losses/Value Loss"),
    "Environment/Lesson Number/mass",
}


def points(events, tag):
    return [(each.step, each.value) for each in events.Scalars(tag)]


def test_tensorboard_reads_the_tags_of_ml_agents(run):
    config = small() | {"environment_parameters": {"mass": 1}}
    events = board(run(config, SpecScene(SPEC, reward=0.5)).folder / "Walker")
    assert set(events.Tags()["scalars"]) >= STOCK_TAGS
    assert "Environment/Group Cumulative Reward" not in events.Tags()["scalars"]
    assert points(events, "Environment/Cumulative Reward") == [(1000, 2.5), (2000, 2.5)]
    assert points(events, "Environment/Episode Length")[0] == (1000, 4)
    assert points(events, "Agents/Live")[0] == (1000, 4)
    assert points(events, "Episodes/Terminal") == [(1000, 200), (2000, 400)]
    histogram = events.Histograms("Environment/Cumulative Reward_hist")[0].histogram_value
    assert histogram.num == sum(histogram.bucket) == 200
    (text,) = events.Tensors("Hyperparameters/text_summary")
    assert b"batch_size: 128" in text.tensor_proto.string_val[0]


def test_a_resume_hides_the_points_that_a_crash_undid(run):
    home = run(small(max_steps=3000, checkpoint_interval=1000), Paid([1, 2, 3])).folder / "Paid"
    shutil.copy(home / "Paid-1000.pt", home / "checkpoint.pt")
    run(scene=Paid([7]), resume=True)
    assert points(board(home), "Environment/Cumulative Reward") == [(1000, 1), (2000, 7)]


def test_summary_json_is_rewritten_at_each_summary_and_at_exit(run, tmp_path):
    seen = []
    look = Hooks(on_summary=lambda *_: seen.append(read_json(tmp_path / "run/summary.json")))
    result = run(scene=SpecScene(SPEC, interrupted=True, teams=2), callbacks=[look])
    assert [each["behaviors"]["Walker"]["training_steps"] for each in seen] == [1000, 2000]
    assert {each["status"] for each in seen} == {"running"}
    summary = read_json(tmp_path / "run/summary.json")
    assert (summary["format"], summary["status"]) == (1, "finished")
    assert summary["behaviors"] == result.behaviors
    endings = {"terminal": 0, "interrupted": 400, "zero_step": 0, "switched": 0, "abandoned": 0}
    entry = summary["behaviors"]["Walker"]
    assert [each["kind"] for each in entry["health"]] == ["too-short"]
    for estimate in entry["recent"]["reward"], entry["random"]["reward"]:
        low = 5 * (1 - 3 / estimate["episodes"])  # all are equal, so by the rule of three
        assert [estimate["mean"], *estimate["interval"]] == pytest.approx([5, low, 5])
    expected = {
        "steps": 2008,
        "training_steps": 2000,
        "updates": 36,
        "finished": "max_steps",
        "mean_reward": 5,
        "reward_sum": 2000,
        "best": pytest.approx({"score": 5, "step": 2000}),
        "live_agents": 8,
        "peak_live_agents": 8,
        "episodes": endings,
        "dropped_episodes": 0,
        "step_accounts": {"given_to_learner": 2000, "unanswered": 8},
        "clipped_outliers": 0,
        "rollbacks": 0,
    }
    assert {key: entry[key] for key in expected} == expected


def test_a_flood_of_stats_is_bounded_and_crowds_out_none_of_our_tags(run, caplog):
    def flood(run, harvest):
        stats = (Stat(f"Game/{n}", n, Aggregation.AVERAGE, 0) for n in range(2500))
        for behavior in run.behaviors.values():
            behavior.metrics.note_stats(stats)

    seen = []
    hooks = Hooks(on_harvest=flood, on_summary=lambda *it: seen.append(flood(it[0], 0) or it[2]))
    run(callbacks=[hooks])
    assert 2000 <= len(seen[1].series) < 2030
    assert {"Environment/Cumulative Reward", "Losses/Value Loss", "Agents/Live"} < {*seen[1].series}
    assert caplog.text.count("are left out") == 1


def test_a_log_gets_plain_lines(cli):
    status, said = cli("train", "small.yaml", "--env", "builtin:balance", "--seed", 1)
    assert status == 0
    assert not re.search("[\x1b\r]", said)
    line = r"^Balance: step [\d,]+ \| reward [\d.]+ .* steps/s, [\d:]+ left \| \d+ live; ended: \d"
    assert re.search(line, said, re.MULTILINE), said
    assert f"The model is {Path('results', 'ppo', 'Balance.onnx')}." in said


def be_a_terminal():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup
    os.environ.update(TERM="xterm", COLUMNS="120")
    for name in ("NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        os.environ.pop(name, None)


@posix_only
@pytest.mark.parametrize("ending", ["ctrl-c", "hang-up"])
def test_a_terminal_gets_a_live_display_and_may_close(command, tmp_path, ending):
    master, slave = os.openpty()
    flags = "train", "small.yaml", "--env", "builtin:balance", "--max-steps", 10**7
    trainer = command(*flags, terminal=os.ttyname(slave), prepare=be_a_terminal)
    screen, table = b"", rb"\x1b\[36mBalance: step [1-9][\d,]* \| reward \d"
    while not (re.search(table, screen) and b"Balance: step" in screen):
        if select.select([master], [], [], 0.1)[0]:
            screen += os.read(master, 65536)
        assert trainer.running, screen
    os.close(slave)
    assert b"\x1b[?25l" in screen  # the cursor is hidden
    if ending == "hang-up":
        os.close(master)
        trainer.send(signal.SIGHUP)
        trainer.wait()
    else:
        trainer.send(signal.SIGINT)
        with suppress(OSError), os.fdopen(master, "rb", 0) as rest:
            while more := rest.read(65536):
                screen += more
        assert trainer.wait() == 0
        assert b"\x1b[?25h" in screen
    entry = read_json(tmp_path / "results/ppo/summary.json")["behaviors"]["Balance"]
    assert (tmp_path / f"results/ppo/Balance/Balance-{entry['training_steps']}.pt").exists()
