import inspect
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mlagents_envs.base_env import ActionTuple, BaseEnv, DimensionProperty

from bridge.adapters import exceptions
from bridge.adapters.unity_environment import UnityEnvironment
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.wire.channels import EnvironmentParametersChannel, StatsSideChannel
from tests.adapters.scripted import SWIM, Script, ask, end, use_scene
from tests.scenes import SpecScene

WALKERS, SWIMMERS = "Walk?team=0", "Swim?team=0"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_each_step_shows_one_message_split_into_decisions_and_endings(monkeypatch):
    script = Script(
        [ask(0, 1), ask(1, 2)],
        [end(1, 3, -1, interrupted=True)],
        [end(0, 4, 2), ask(0, 5), ask(2, 6, spec=SWIM)],
    )
    use_scene(monkeypatch, script)
    env = UnityEnvironment("scene")
    assert isinstance(env, BaseEnv)
    specs = env.behavior_specs
    env.step()  # the first step is a reset
    assert list(specs) == [WALKERS]
    env.set_action_for_agent(WALKERS, 1, ActionTuple(np.array([[0.5]])))
    env.step()
    decisions, terminals = env.get_steps(WALKERS)
    assert decisions.obs[0].shape == (0, 1)
    assert (terminals[1].obs, terminals[1].reward, terminals[1].interrupted) == ([3], -1, True)
    env.step()
    decisions, terminals = env.get_steps(WALKERS)
    assert (terminals[0].obs, decisions[0].obs) == ([4], [5])
    env.set_actions(SWIMMERS, ActionTuple(np.array([[0.25]])))
    env.step()
    env.step()
    assert script.got == [{0: 0, 1: 0.5}, {}, {0: 0, 2: 0.25}, {0: 0, 2: 0}]
    env.reset()
    assert [len(each) for each in env.get_steps(SWIMMERS)] == [0, 0]


def test_images_are_floats_and_masks_say_what_is_forbidden(monkeypatch):
    spec = BehaviorSpec("Look", (SensorSpec("eye", (3, 20, 20), "uint8"),), 0, (3, 2))
    scene = use_scene(monkeypatch, SpecScene(spec, masks=True))
    env = UnityEnvironment("scene")
    env.reset()
    decisions, _ = env.get_steps("Look?team=0")
    [image] = decisions.obs
    assert (image.dtype, image.min(), image.max()) == (np.float32, 0, 1)
    assert [mask.shape for mask in decisions.action_mask] == [(4, 3), (4, 2)]
    assert (np.hstack(decisions.action_mask) == ~scene.mask[0]).all()
    [sensor] = env.behavior_specs["Look?team=0"].observation_specs
    assert sensor.dimension_property == (DimensionProperty.NONE, 2, 2)


def test_the_constructor_has_stocks_parameters_in_stocks_order():
    parameters = inspect.signature(UnityEnvironment).parameters.values()
    assert [(each.name, each.default) for each in parameters] == [
        ("file_name", None),
        ("worker_id", 0),
        ("base_port", None),
        ("seed", 0),
        ("no_graphics", False),
        ("no_graphics_monitor", False),
        ("timeout_wait", 60),
        ("additional_args", None),
        ("side_channels", None),
        ("log_folder", None),
        ("num_areas", 1),
    ]


def test_mistakes_raise_stocks_exceptions(monkeypatch):
    use_scene(monkeypatch, Script([ask(0, 1)]))
    env = UnityEnvironment("scene")
    env.reset()
    with pytest.raises(exceptions.UnityActionException, match="Walk"):
        env.get_steps("Fly")
    for action in (ActionTuple(np.zeros((2, 1))), ActionTuple(discrete=np.zeros((1, 1)))):
        with pytest.raises(exceptions.UnityActionException, match="shapes"):
            env.set_actions(WALKERS, action)
    with pytest.raises(IndexError):
        env.set_action_for_agent(WALKERS, 9, ActionTuple(np.zeros((1, 1))))
    env.close()
    with pytest.raises(exceptions.UnityEnvironmentException, match="closed"):
        env.step()


def test_failures_to_connect_raise_stocks_exceptions(tmp_path):
    with pytest.raises(exceptions.UnityEnvironmentException, match="Can't find"):
        UnityEnvironment(tmp_path / "missing")
    port = free_port()
    with UnityEnvironment(base_port=port, timeout_wait=0.1) as env:
        with pytest.raises(exceptions.UnityWorkerInUseException):
            UnityEnvironment(base_port=port)
        with pytest.raises(exceptions.UnityTimeOutException):
            env.reset()


def test_a_choice_outside_its_branch_is_refused_and_play_goes_on(unity_builds):
    with UnityEnvironment(unity_builds / "Pixels.x86_64", additional_args=["--agents", "1"]) as env:
        env.reset()
        [name] = env.behavior_specs
        env.set_actions(name, ActionTuple(discrete=np.array([[4]])))
        with pytest.raises(exceptions.UnityActionException, match="branch 0"):
            env.step()
        env.set_actions(name, ActionTuple(discrete=np.array([[3]])))
        env.step()
        assert len(env.get_steps(name)[0]) == 1


def test_a_wait_for_the_editor_says_so_once(caplog):
    port = free_port()
    with (
        UnityEnvironment(base_port=port, timeout_wait=2.5) as env,
        pytest.raises(exceptions.UnityTimeOutException),
    ):
        env.reset()
    assert caplog.messages == [f"Waiting for Play in the Unity editor (port {port})."]


def test_stop_raises_and_the_next_play_is_served(unity_builds):
    port, parameters, stats = free_port(), EnvironmentParametersChannel(), StatsSideChannel()
    play = [unity_builds / "Balance.x86_64", "--editor", str(port), "--frames", "20"]
    starts = []
    with UnityEnvironment(base_port=port, seed=3, side_channels=[parameters, stats]) as env:
        parameters.set_float_parameter("mass", 2.0)  # after the constructor, as scripts do
        for _ in range(2):
            editor = subprocess.Popen(play, stdout=subprocess.DEVNULL)
            try:
                env.reset()
                starts.append(env.get_steps("Balance?team=0")[0].obs[0])
                with pytest.raises(exceptions.UnityCommunicatorStoppedException):
                    for _ in range(20):
                        env.step()
                assert editor.wait(60) == 0
            finally:
                editor.kill()
            assert stats.get_and_reset_stats()["Balance/Mass"][-1][0] == 2
    assert (starts[0] == starts[1]).all()


def test_only_adapters_import_mlagents_envs_and_only_its_base_env():
    root = Path(__file__).parents[2]
    uses = [
        (path.parent.name, line.split()[1])
        for package in ("bridge", "trainers")
        for path in (root / package).rglob("*.py")
        for line in path.read_text(encoding="utf-8").splitlines()
        if line.strip().startswith(("import mlagents", "from mlagents"))
    ]
    assert set(uses) == {("adapters", "mlagents_envs.base_env")}


@pytest.mark.parametrize(
    "name, package", [("GymEnv", "gymnasium"), ("PettingZooEnv", "pettingzoo")]
)
def test_a_missing_extra_says_what_to_install(name, package):
    hide = "import sys; sys.modules.update(gymnasium=None, pettingzoo=None)"
    command = [sys.executable, "-c", f"{hide}; from bridge import {name}"]
    assert (
        f"pip install {package}" in subprocess.run(command, capture_output=True, text=True).stderr
    )
