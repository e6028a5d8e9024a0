"""The guide's commands work, in the order in which a reader meets them."""

import re
import shlex
from pathlib import Path

from tests.docs import DOCS
from tests.offline.data import demo_file, demo_records
from tests.training import read_json
from trainers.cli import main, parser_of
from trainers.learning import student

# The reader's game, in the editor or as a build. It has the sensor and actions of the demo.
GAME = """
import numpy as np
from bridge import BehaviorSpec, SensorSpec
from bridge.sim import agent_list, run, with_restarts

SENSORS = SensorSpec("cue", (3,)), SensorSpec("reward/time", (1,))
SPEC = BehaviorSpec("Ball", SENSORS, continuous_size=2)

class Echo:
    def observe(self, engine, cost):
        self.cue = engine.rng.uniform(-1, 1, (16, 3))
        return [self.cue, np.full((16, 1), cost)]

    def reset(self, engine):
        self.time = 0
        return [agent_list(SPEC, self.observe(engine, 0.0))]

    def step(self, actions, engine):
        error = abs(actions[0].continuous - self.cue[:, :2]).mean(axis=1)
        self.time += 1
        done = self.time % 4 == 0
        entries = agent_list(SPEC, self.observe(engine, -0.01), reward=1 - error, done=done)
        if not done:
            return [entries]
        for each in error:
            engine.record("Car/Goal", float(each < 0.3))
        return [with_restarts(entries, self.observe(engine, 0.0))]

run(Echo())
"""
FEW_UPDATES = "--set hyperparameters.steps_per_update=8"
# Later flags win. The first entry that a command starts with cuts it short.
SHORTER = {
    "train --run-id first --resume": "--max-steps 2600",
    "train --run-id first": f"--max-steps 2400 --game-speed 500 {FEW_UPDATES}",  # it must learn
    "train --run-id car --resume": "--max-steps 240",
    "train Game.yaml --env Builds/Game --run-id moved --resume": "--max-steps 240",
    "train Clone.yaml": "",
    "train --run-id duel": "--max-steps 120 --env builtin:lines",
    "train": "--max-steps 120",
    "sweep": "--max-steps 120 --trials 1 --retests 0 --episodes 16",
    "doctor": "--steps 1600",
    "evaluate duel": "--episodes 4 --env builtin:lines",
    "": "",
}


def pages():
    """Each page but the last names the next."""
    page = "first-model.md"
    while page:
        text = (DOCS / "guide" / page).read_text(encoding="utf-8")
        yield text
        following = re.search(r"^Next: .*\((.*)\)$", text, re.M)
        page = following and following[1]


def blocks(text, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```$", text, re.M | re.S)


def as_tested(line):
    program, *words = shlex.split(line.replace("Builds/Game", "game.py"))
    assert program == "playbridge"
    command = words[0]
    if command in ("train", "sweep", "doctor", "evaluate") and not {"--env", "--data"} & {*words}:
        words += ["--env", "game.py"]
    if command not in ("inspect", "report"):
        words += ["--seed", "1"]
    start = next(it for it in SHORTER if line.startswith(f"playbridge {it}"))
    return words + SHORTER[start].split()


def test_every_page_is_reached_and_begins_with_a_command():
    texts = list(pages())
    assert len(texts) == len(list(DOCS.glob("guide/*.md"))) <= 8
    assert all(re.match(r"# .*\?\n\n```sh\nplaybridge ", text) for text in texts)


def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"DECISIONS": 100, "UPDATES": 20}.items():
        monkeypatch.setattr(student, name, value)
    Path("game.py").write_text(GAME, encoding="utf-8")
    Path("Game.yaml").write_text("behaviors: {Ball: {trainer_type: ppo}}", encoding="utf-8")
    Path("Expert.demo").write_bytes(demo_file(demo_records([4, 4, 4], "current"))[0])

    for text in pages():
        for block in blocks(text, "python|yaml"):
            Path(block.split()[1]).write_text(block, encoding="utf-8")  # named in its first line
        for line in "".join(blocks(text, "sh")).splitlines():
            if "--ray-address" in line:  # it needs a cluster, which tests/cluster has
                parser_of("train").parse_args(line.split()[2:])
            else:
                assert main(as_tested(line)) == 0, line

    assert round(read_json(Path("pilot.json"))["behaviors"]["Balance"]["mean_reward"]) == 100
    car = read_json(Path("results/car/summary.json"))["behaviors"]["Ball"]
    assert car["success_stat"] == "Car/Goal" and "time" in car["reward_parts"]
    written = "compare.html", "car.html", "Easy.onnx", "Small.onnx", "Assets/Models/Ball.onnx"
    assert all(Path(each).exists() for each in written)
