import tracemalloc

import numpy as np
import pytest

from bridge.errors import ProtocolError
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.wire import framing
from bridge.wire import unity_pb2 as pb
from bridge.wire.session import CLOSE, MAX_AGENTS, MAX_BEHAVIORS, Session, Signal
from tests.wire.messages import KEY, agent, brain, connected, decode, hello, raw, request, step


@pytest.mark.parametrize("api", ["1.0.0", "1.3.0", "1.5.0", "1.9"])
def test_handshake(api):
    session = Session(player=0, seed=2**31 + 4, num_areas=3)
    assert session.receive(hello(api)) is Signal.HELLO
    welcome = pb.Message.FromString(session.welcome())
    start = welcome.input.initialization
    assert (welcome.header.status, start.seed, start.num_areas) == (200, 4 - 2**31, 3)
    assert start.capabilities.hybrid_actions and not start.capabilities.training_analytics
    assert session.receive(request()) is Signal.READY
    reset = pb.Message.FromString(session.reset(b"frames")).input.step
    assert (reset.command, reset.side_channel) == (pb.RESET, b"frames")
    assert session.receive(CLOSE) is Signal.GOODBYE


@pytest.mark.parametrize("api", ["0.15.0", "2.0.0", "API-13", "", "10.0"])
def test_other_major_versions_are_refused(api):
    with pytest.raises(ProtocolError, match="incompatible version"):
        Session(0, 0).receive(hello(api))


def test_a_second_hello_forgets_the_first_session():
    session = connected()
    session.receive(step([agent()], brain(continuous=2)))
    assert [session.receive(each) for each in (hello(), request())] == [Signal.HELLO, Signal.READY]
    [(spec, _, _)] = session.receive(step([agent()], brain(continuous=3))).lists
    assert spec.continuous_size == 3


def test_messages_out_of_order_are_refused():
    with pytest.raises(ProtocolError, match="before the handshake"):
        Session(0, 0).receive(step([agent()], brain()))
    with pytest.raises(ProtocolError, match=r"Walker.*before its parameters"):
        connected().receive(step([agent()]))


@pytest.mark.parametrize("data", [b"", b"\xff", step([agent()], brain())[:-1], request(status=500)])
def test_malformed_messages_are_refused(data):
    with pytest.raises(ProtocolError):
        connected().receive(data)


def test_agents_become_rows():
    spec, team, steps = decode(
        agent(raw([1, 2]), id=7, reward=0.5, action_mask=b"\1\0\0\0\1", group_id=2),
        agent(raw([3, 4]), id=0, done=True, action_mask=b"\1", group_reward=-1),
        agent(raw([5, np.inf]), id=7, done=True, max_step_reached=True, reward=np.nan),
        continuous=1,
        branches=(2, 3),
    )
    assert (spec, team) == (BehaviorSpec("Walker", (SensorSpec("eyes", (2,)),), 1, (2, 3)), 0)
    expected = {
        "agent_id": np.int32([7, 0, 7]),
        "reward": np.float32([0.5, 0, np.nan]),
        "group_reward": np.float32([0, -1, 0]),
        "done": np.bool_([0, 1, 1]),
        "interrupted": np.bool_([0, 0, 1]),
        "group_id": np.int32([2, 0, 0]),
        "action_mask": np.bool_([[0, 1, 1, 1, 0], [1] * 5, [1] * 5]),
        "player": np.int32([3, 3, 3]),
    }
    for name, column in expected.items():
        np.testing.assert_array_equal(getattr(steps, name), column, name, strict=True)
    assert steps.observations[0].tolist() == [[1, 2], [3, 4], [5, np.inf]]


def test_lists_keep_the_wires_order_and_empty_ones_are_dropped():
    session = connected()
    session.receive(step({}, brain("Z?team=-1"), brain("Empty?team=0")))
    lists = {"Z?team=-1": [agent()], "Empty?team=0": [], "Late": [agent()], "A?team=12": [agent()]}
    event = session.receive(step(lists, brain("Late"), brain("A?team=12"), side_channel=b"x"))
    assert [(e.spec.name, e.team) for e in event.lists] == [("Z", -1), ("Late", 0), ("A", 12)]
    assert event.side_channel == b"x"


def test_goal_variable_length_and_empty_sensors():
    goal = raw([1], name="goal", observation_type=pb.GOAL_SIGNAL)
    others = raw(np.arange(6).reshape(3, 2), name="others", dimension_properties=[4, 1])
    spec, _, steps = decode(*[agent(goal, others, pb.Observation(shape=[0]))] * 20)
    assert spec.sensors == (
        SensorSpec("goal", (1,), goal=True),
        SensorSpec("others", (3, 2), variable_length=True),
        SensorSpec("", (0,)),
    )
    assert [each.shape for each in steps.observations] == [(20, 1), (20, 3, 2), (20, 0)]
    assert steps.observations[1][19].tolist() == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("later", "problem"),
    [
        (agent(raw([1, 2, 3])), r", sensor 0 'eyes': the shape has changed from \[2\] to \[3\]"),
        (agent(raw([1], shape=[2])), ", sensor 0 'eyes': .* takes 2 floats, but 1 came"),
        (
            agent(pb.Observation(shape=[2], compression_type=pb.PNG)),
            ", sensor 0 'eyes': the compression",
        ),
        (agent(), ": the number of sensors has changed from 1 to 0"),
        (agent(raw([1, 2]), action_mask=b"\0"), ": an action mask has 1 entries"),
    ],
)
def test_a_change_names_behavior_and_sensor(later, problem):
    with pytest.raises(ProtocolError, match=f"behavior 'Walker'{problem}"):
        decode(*[agent(raw([1, 2]))] * 20, later, branches=[2])


def test_a_shape_of_several_axes_cannot_change_though_its_size_stays():
    with pytest.raises(ProtocolError, match="the shape has changed"):
        decode(agent(raw([[1, 2]])), agent(raw([[1], [2]])))


def test_changed_actions_are_refused():
    session = connected()
    session.receive(step([], brain(continuous=2), brain(continuous=2)))
    with pytest.raises(ProtocolError, match="'Walker': its actions have changed"):
        session.receive(step([], brain(continuous=3)))


@pytest.mark.parametrize(
    "shape", [[], [-1], [1, 1, 1, 1], [2**31 - 1], [0, 2**31 - 1, 2**31 - 1], [100_000_000]]
)
def test_an_impossible_shape_allocates_nothing(shape):
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match="'Walker', sensor 0 'eyes'"):
            decode(agent(raw([1], shape=shape)))
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "message",
    [
        step([], brain(continuous=2**31 - 1)),
        step([], brain(continuous=-1)),
        step([], brain(branches=[2, 0])),
        step([], brain(branches=[2**31 - 1])),
        step([], brain("Walker" * 1000)),
        step([agent(*[raw([1])] * 257)], brain()),
        step([agent(raw([1], name="x" * 2000))], brain()),
        step([agent()] * 1000, brain(branches=[2**20])),
        step([agent()] * (MAX_AGENTS + 1), brain()),
        step([agent()], brain()) + step([agent()]),
    ],
    ids=lambda message: len(message),
)
def test_whatever_is_past_a_limit_is_refused(message):
    with pytest.raises(ProtocolError, match="behavior 'Walker"):
        connected().receive(message)


def test_behavior_names_cannot_pile_up():
    session = connected()
    for number in range(MAX_BEHAVIORS):
        session.receive(step({f"B{number}": [agent()]}, brain(f"B{number}")))
    with pytest.raises(ProtocolError, match="'Walker' is past the limit of 1,024"):
        session.receive(step([], brain()))


def test_a_large_step_decodes():
    images = np.random.default_rng(0).random((8, 3, 256, 256), np.float32)
    _, _, steps = decode(*(agent(raw(image)) for image in images), package="4.1.0")
    np.testing.assert_array_equal(steps.observations[0], images)


def test_a_large_message_of_empty_parts_is_refused_before_it_is_parsed(monkeypatch):
    monkeypatch.setattr(framing, "MAX_FIELDS", 10_000)
    data = b"\n\0" * framing.SMALL_MESSAGE_BYTES
    for number in 2, 2, 1, 2:  # outwards, from a list of AgentInfos to a Message
        data = framing.field_head(number, len(data)) + data
    with pytest.raises(ProtocolError, match="more than 10,000 fields"):
        connected().receive(request() + data)
    with pytest.raises(ProtocolError, match="malformed at byte"):
        connected().receive(request() + data[:-1])


def test_a_behavior_may_be_declared_in_the_hello():
    start = pb.InitializationOutput(communication_version="1.5.0", brain_parameters=[brain()])
    session = Session(0, 0)
    session.receive(request(pb.Output(initialization=start)))
    session.receive(request())
    assert len(session.receive(step({KEY: [agent()]})).lists) == 1
