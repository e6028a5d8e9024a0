"""Unity's own client against a Session, through a bare gRPC server."""

import json
import queue
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from bridge.players import Sampler
from bridge.steps import Actions, Steps
from bridge.wire import METHOD
from bridge.wire.channels import (
    STATS_CHANNEL,
    EngineSettings,
    engine_frames,
    parameter_frames,
    read_stat,
)
from bridge.wire.session import CLOSE, Session, Signal
from bridge.wire.side_channels import pack, unpack


def first_allowed(spec, steps):
    count, ends = len(steps), np.cumsum(spec.discrete_branches, dtype=int)
    choices = [mask.argmax(1) for mask in np.split(steps.action_mask, ends, axis=1)[:-1]]
    discrete = np.stack(choices, 1) if choices else None
    return Actions(np.full((count, spec.continuous_size), 0.5, np.float32), discrete)


@pytest.fixture
def play(unity_builds, tmp_path):
    """Plays a scene to its end. Gives every Stepped, and the client's own counts."""

    def play(scene, *flags, frames=60, policy=first_allowed, side_channel=b""):
        requests, replies = queue.SimpleQueue(), queue.SimpleQueue()

        def exchange(request, _):
            requests.put(request)
            return replies.get()

        _, service, method = METHOD.split("/")
        handlers = {method: grpc.unary_unary_rpc_method_handler(exchange)}
        server = grpc.server(
            ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, handlers)]
        )
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        ledger = tmp_path / "ledger.json"
        arguments = ["--mlagents-port", port, "--frames", frames, "--ledger", ledger, *flags]
        client = subprocess.Popen([unity_builds / f"{scene}.x86_64", *map(str, arguments)])
        session, seen = Session(player=0, seed=1), []
        try:
            while (event := session.receive(requests.get(timeout=120))) is not Signal.GOODBYE:
                if event is Signal.HELLO:
                    replies.put(session.welcome())
                elif event is Signal.READY:
                    replies.put(session.reset(side_channel))
                else:
                    seen.append(event)
                    actions = [policy(spec, steps[~steps.done]) for spec, _, steps in event.lists]
                    replies.put(session.step(actions))
            replies.put(CLOSE)
            assert client.wait(120) == 0  # it logged no error, and got no masked action
        finally:
            replies.put(CLOSE)
            client.kill()
            client.wait()
            server.stop(0).wait()
        return seen, json.loads(ledger.read_text(encoding="utf-8"))

    return play


SCENES = {
    "Balance": ([(8,)], 2, ()),
    "Reach": ([(126,), (32,)], 20, ()),
    "Corridor": ([(6,)], 0, (3, 4)),
    "Switch": ([(4,)], 0, (3,)),
    "Pixels": ([(1, 21, 28), (5, 21, 28), (3, 36, 48)], 0, (4,)),
    "Memory": ([(3,)], 0, (2,)),
    "Entities": ([(2,), (6, 5), (2,)], 2, (2,)),
    "Teams": ([(13,)], 0, (3, 3)),
}


@pytest.mark.parametrize("scene", SCENES)
def test_each_scene_decodes_to_the_clients_own_counts(play, scene):
    seen, ledger = play(scene)
    lists = [each for event in seen for each in event.lists]
    spec = lists[0].spec
    shapes = [sensor.shape for sensor in spec.sensors]
    assert (shapes, spec.continuous_size, spec.discrete_branches) == SCENES[scene]
    assert ledger["behaviors"]
    for key, counts in ledger["behaviors"].items():
        ours = Steps.concatenate(
            [s for spec, team, s in lists if key == f"{spec.name}?team={team}"]
        )
        assert np.sum(~ours.done) == counts["decisions"] == counts["actions"]
        assert ours.done.sum() == counts["terminal"] + counts["interrupted"] + counts["zero_step"]
        assert ours.interrupted.sum() == counts["interrupted"]
        assert ours.reward.sum() == pytest.approx(counts["reward"], abs=1e-3)
        assert ours.group_reward.sum() == pytest.approx(counts["group_reward"], abs=1e-3)
        assert ours.group_id.all() == (scene == "Teams")
        assert ours.action_mask.all() == (scene != "Corridor")
    kinds = [(sensor.goal, sensor.variable_length) for sensor in spec.sensors]
    assert (kinds[:2] == [(True, False), (False, True)]) == (scene == "Entities")


@pytest.mark.parametrize("stack", [(), ("--stack", 3)])
def test_each_raw_image_equals_its_png_twin(play, stack):
    seen, _ = play("Pixels", "--raw", *stack, frames=30)
    steps = Steps.concatenate([each.steps for event in seen for each in event.lists])
    assert len(steps.observations) == 6
    for image, twin in zip(steps.observations[::2], steps.observations[1::2], strict=True):
        assert image.dtype == np.uint8 and twin.dtype == np.float32 and image.any()
        np.testing.assert_allclose(image / 255, twin, atol=0.5 / 255)


def test_actions_reach_the_right_agents_as_behaviors_come_and_go(play):
    def expert(spec, steps):
        cue = steps.observations[0][:, :3].argmax(1)[:, None]
        return Actions(continuous=cue - 1.0) if spec.continuous_size else Actions(discrete=cue)

    seen, ledger = play("Switch", "--late", 100, frames=300, policy=expert)
    assert "SwitchLate" in {each.spec.name for event in seen for each in event.lists}
    assert "wrong_answers" not in ledger["scene"]
    assert "wrong_answers" in play("Switch")[1]["scene"]


@pytest.mark.parametrize(
    ("mass", "low", "high"),
    [
        (2.5, 2.5, 2.5),
        (Sampler("uniform", (3, 4), 1), 3, 4),
        (Sampler("gaussian", (6, 0.01), 1), 5.9, 6.1),
        (Sampler("multirangeuniform", (7, 8, 8.5, 9), 1), 7, 9),
    ],
)
def test_a_parameter_comes_back_as_a_stat(play, mass, low, high):
    frames = engine_frames(EngineSettings()) + parameter_frames({"mass": mass})
    seen, _ = play("Balance", side_channel=pack(frames))
    frames = [frame for event in seen for frame in unpack(event.side_channel)]
    stats = [read_stat(data, 0) for channel, data in frames if channel == STATS_CHANNEL]
    masses = [stat.value for stat in stats if stat.key == "Balance/Mass"]
    assert masses and low <= min(masses) <= max(masses) <= high
