"""The sample's rules and agents, compiled and run on Unity's real client. Views aren't run."""

import json
import os
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from bridge.collector import Collector
from bridge.experience.table import Ending
from bridge.link.pool import PlayerPool
from bridge.link.settings import PlayerSettings
from bridge.players import Report
from bridge.recordings.dataset import open_dataset
from bridge.sim.engine import Engine
from bridge.sim.scene import Answer
from bridge.sim.scenes import balance
from bridge.steps import Actions, Policy, ZeroPolicy
from trainers.config import load_config

SAMPLE = Path(__file__).parents[1] / "unity_sample"
SCRIPTS = SAMPLE / "Assets" / "Scripts"
PACKAGE = SAMPLE / "Packages" / "com.playbridge.rewards"
ENTRY_POINT = """public static class {0} {{
    public static void Build() =>
        new UnityEngine.GameObject("{0}").AddComponent<Playbridge.Sample.{0}Scene>();
}}
"""


def build_players(host, folder):
    """Adds the sample to a copy of the stand-in engine, and returns a player for each scene."""
    player = shutil.copytree(host / "player", folder / "player")
    scenes = ["Balance", "Couriers", "Payday"]
    (folder / "Scenes.cs").write_text("".join(map(ENTRY_POINT.format, scenes)), encoding="utf-8")
    dotnet = (host / "dotnet").resolve()
    runtime = max(dotnet.parent.glob("shared/Microsoft.NETCore.App/10.*"))
    libraries = [
        *runtime.glob("System*.dll"),
        runtime / "mscorlib.dll",
        runtime / "netstandard.dll",
    ]
    libraries += player.glob("Unity*.dll")
    sources = [folder / "Scenes.cs", *SCRIPTS.glob("Rules/*.cs"), *SCRIPTS.glob("Agents/*.cs")]
    sources += [*PACKAGE.glob("Runtime/*.cs"), Path(__file__).with_name("Payday.cs")]
    options = ["-noconfig", "-nostdlib", "-optimize", "-langversion:9.0", "-target:library"]
    options += [f"-out:{player / 'Sample.dll'}", *(f"-r:{each}" for each in libraries)]
    subprocess.run(
        [dotnet, host / "roslyn" / "csc.dll", *options, *sources],
        env=os.environ | {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"},
        check=True,
    )
    launchers = {scene: folder / f"{scene}.x86_64" for scene in scenes}
    for scene, launcher in launchers.items():
        command = shlex.join([str(dotnet), str(player / "Player.dll"), f"{scene}, Sample"])
        launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
        launcher.chmod(0o755)
    return launchers


@pytest.fixture(scope="module")
def players(unity_builds, tmp_path_factory):
    return build_players(unity_builds.parent, tmp_path_factory.mktemp("sample"))


def reports(pool):
    while True:
        yield from (event for event in pool.poll(1) if isinstance(event, Report))


def test_rules_need_no_engine():
    sources = [path.read_text(encoding="utf-8") for path in SCRIPTS.glob("Rules/*.cs")]
    assert sources
    assert not any("Unity" in source for source in sources)


def test_the_manifest_has_the_modules_that_the_scenes_need():
    """The default camera has an AudioListener, and every primitive shape has a collider."""
    manifest = json.loads((SAMPLE / "Packages" / "manifest.json").read_text(encoding="utf-8"))
    needed = {"com.unity.ml-agents", "com.unity.modules.audio", "com.unity.modules.physics"}
    assert needed <= manifest["dependencies"].keys()
    package = manifest["dependencies"]["com.unity.ml-agents"]
    assert tuple(map(int, package.split("."))) >= (4, 0, 3)  # the first to compile on Unity 6.5


def test_balance_follows_the_builtin_scene_step_for_step(players):
    """Before each decision the built-in scene is put in the state that the sample shows."""
    rng, engine, twin = np.random.default_rng(0), Engine(), balance.Balance()
    engine.set_parameter("mass", 3.0)
    twin.reset(engine)
    expected, endings, decisions = {}, [], 0
    with PlayerPool(PlayerSettings(str(players["Balance"]), seed=1)) as pool:
        pool.set_parameters({"mass": 3.0})
        for report in reports(pool):
            [(spec, _, steps)] = report.lists
            assert spec.name == balance.SPEC.name
            assert not spec.differences(balance.SPEC)
            for row, agent in enumerate(steps.agent_id.tolist()):
                if (theirs := expected.pop(agent, None)) is not None:
                    seen = [steps.reward[row], steps.done[row], steps.interrupted[row]]
                    assert np.abs([*steps.observations[0][row], *seen] - theirs).max() < 1e-5
            endings += steps.interrupted[steps.done].tolist()
            if steps.done.all():
                pool.reply(0, [None])
                continue
            if (decisions := decisions + 1) > balance.EPISODE_LENGTH:
                break
            asking = steps[~steps.done]
            state = asking.observations[0].astype(float)
            tilt, position, velocity = state[:, 0:2], state[:, 2:5:2], state[:, 5:8:2]
            action = (-5 * tilt - 0.5 * position - velocity).astype(np.float32)
            careless = asking.agent_id % 2 == 1
            action[careless] = rng.uniform(-2, 2, (careless.sum(), 2))
            order = np.argsort(asking.agent_id)
            twin.tilt, twin.position, twin.velocity = tilt[order], position[order], velocity[order]
            [after] = twin.step([Answer(action[order], np.zeros((len(order), 0)))], engine)
            rows = after.steps
            table = np.column_stack([*rows.observations, rows.reward, rows.done, rows.interrupted])
            # Reversed, so that an ending wins over the first decision that follows it.
            expected = dict(zip(rows.agent_id.tolist()[::-1], table[::-1], strict=True))
            pool.reply(0, [Actions(action)])
    assert endings.count(True) == 16
    assert endings.count(False) > 100


@pytest.mark.parametrize("scene", ["Balance", "Couriers"])
def test_configs_load(scene):
    config = load_config(SAMPLE / "configs" / f"{scene}.yaml")
    assert set(config.behaviors) == ({"Balance"} if scene == "Balance" else {"Fetch", "Deliver"})


class Courier(Policy):
    """Heads for its target, except that every fifth courier only waits."""

    def __init__(self, spec):
        self.sign = -1 if spec.name == "Deliver" else 1

    def act(self, steps):
        x, z = self.sign * steps.observations[0].T
        move = np.select([steps.agent_id % 5 == 0, x < 0, x > 0, z < 0], [0, 1, 2, 3], 4)
        return Actions(discrete=move[:, None].astype(np.int32))


def test_couriers_end_in_every_way_and_get_their_own_behaviors_actions(players):
    endings, zero_steps = Counter(), 0
    with PlayerPool(PlayerSettings(str(players["Couriers"]), seed=1)) as pool:
        collector = Collector(pool, policy_for=Courier)
        while endings.total() < 400:
            harvest = collector.collect()
            zero_steps += sum(tally.endings[Ending.ZERO_STEP] for tally in harvest.tallies.values())
            for name, experience in harvest.experience.items():
                for trajectory in experience:
                    ending = Ending(trajectory.ending[-1])
                    endings[name, ending] += 1
                    each_move = -0.02 if ending is Ending.INTERRUPTED else 0.08
                    assert trajectory.reward[1:] == pytest.approx(each_move)
                    assert trajectory.extras["reward/time"][1:] == pytest.approx(-0.02)
                    assert not trajectory.extras["reward/other"].any()
    fetch = {("Fetch", each) for each in (Ending.TERMINAL, Ending.INTERRUPTED, Ending.SWITCHED)}
    assert set(endings) == {*fetch, ("Deliver", Ending.TERMINAL)}
    assert zero_steps > 0


def test_every_file_of_the_package_has_a_meta_file():
    """Unity ignores a file without one in a package that it has fetched by git URL."""
    files = [path for path in PACKAGE.rglob("*") if path.suffix != ".meta"]
    guids = {Path(f"{path}.meta").read_text(encoding="utf-8").splitlines()[1] for path in files}
    assert len(guids) == len(files) == 5


def last_payments(trajectories):
    """By goal, time and other. Every step before the last must have paid the usual."""
    found = set()
    for rows in trajectories:
        assert [each.shape[1:] for each in rows.observations] == [(1,)]
        paid = np.column_stack([rows.extras[part.key][1:] for part in rows.spec.reward_parts])
        assert paid.sum(axis=1) == pytest.approx(rows.reward[1:])
        assert (paid[:-1] == [0, -0.25, 0.5]).all()
        if rows.done[-1]:
            found.add(tuple(paid[-1].tolist()))
    return found


def test_the_package_reports_each_part_up_to_the_last_reward(players, tmp_path, monkeypatch):
    """A demo is recorded meanwhile, so Unity writes each sensor twice."""
    monkeypatch.setenv("PAYDAY_DEMOS", str(tmp_path))
    trajectories = []
    with PlayerPool(PlayerSettings(str(players["Payday"]), seed=1)) as pool:
        collector = Collector(pool, policy_for=ZeroPolicy)
        while len(trajectories) < 8:
            trajectories += collector.collect().experience.get("Payday", ())
    assert list(trajectories[0].spec.reward_weights) == ["goal", "time", "other"]
    ended, replaced, timed_out, disabled = (
        (1, -0.25, 0.5),
        (2, 0, 0),
        (0, -0.25, 0.5),
        (3, -0.25, 0.5),
    )
    assert last_payments(trajectories) == {ended, replaced, timed_out, disabled}
    demo = [rows for table in open_dataset(tmp_path).read("Payday") for rows in table]
    assert last_payments(demo) == {ended, replaced, timed_out}  # Unity stops it at the disabling
