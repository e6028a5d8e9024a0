import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.errors import PolicyError, ProtocolError
from bridge.specs import BehaviorSpec
from bridge.steps import Actions
from bridge.wire import unity_pb2 as pb
from bridge.wire.actions import decode_actions
from tests.wire.messages import KEY, agent, brain, connected, step


def waiting(count, parameters):
    """A session that owes `count` actions; one more agent is done."""
    session = connected()
    session.receive(step([agent(done=True)] + [agent()] * count, parameters))
    return session


def sent(reply):
    (entry,) = pb.Message.FromString(reply).input.step.agent_actions
    assert entry.key == KEY
    return entry.value.actions


@given(
    count=st.integers(1, 20),
    size=st.integers(0, 40),
    branches=st.lists(st.sampled_from([1, 2, 127, 128, 129, 20_000]), max_size=4),
    dtype=st.sampled_from([np.int32, np.int64, np.float32]),
)
def test_protobuf_reads_back_what_we_lay_out(count, size, branches, dtype):
    rng = np.random.default_rng(count)
    continuous = rng.normal(size=(count, size))
    discrete = (rng.random((count, len(branches))) * branches).astype(np.int32)
    discrete[0] = np.array(branches) - 1
    session = waiting(count, brain(continuous=size, branches=branches))
    actions = sent(session.step([Actions(continuous, discrete.astype(dtype))], b"frames"))
    assert [list(each.discrete_actions) for each in actions] == discrete.tolist()
    assert [each.continuous_actions for each in actions] == list(map(bytes, continuous.astype("f")))
    back = decode_actions(actions, BehaviorSpec("Walker", (), size, tuple(branches)))
    assert not size or np.array_equal(back.continuous, continuous.astype("f"))
    assert not branches or np.array_equal(back.discrete, discrete)


def test_a_kind_left_out_is_zeros():
    (action,) = sent(waiting(1, brain(continuous=1, branches=[300, 2])).step([Actions()]))
    assert (action.continuous_actions, action.discrete_actions) == (bytes(4), [0, 0])


@pytest.mark.parametrize(
    ("kind", "space", "sizes"),
    [("continuous", pb.CONTINUOUS, [2]), ("discrete", pb.DISCRETE, [3, 4])],
)
def test_clients_before_api_1_3_get_one_list_of_floats(kind, space, sizes):
    session = connected("1.0.8", "1.0.0")
    old = pb.BrainParameters(brain_name=KEY, legacy_action_sizes=sizes, legacy_space_type=space)
    (each,) = session.receive(step([agent()], old)).lists
    actions = sent(session.step([Actions(**{kind: np.int32([[2, 3]])})]))
    assert actions[0] == pb.AgentAction(legacy_actions=np.float32([2, 3]).tobytes())
    assert getattr(decode_actions(actions, each.spec), kind).tolist() == [[2, 3]]


def test_a_reply_with_no_actions_still_has_its_step():
    message = pb.Message.FromString(waiting(0, brain(continuous=2)).step([None]))
    assert message.header.status == 200
    assert message.input.HasField("step") and not message.input.step.agent_actions


@pytest.mark.parametrize(
    "actions",
    [
        [],
        [None],
        [Actions(continuous=np.zeros((3, 2)))],
        [Actions(continuous=np.zeros((2, 1)))],
        [Actions(continuous=np.full((2, 2), "x"))],
        *([Actions(discrete=np.array([[0], [bad]]))] for bad in (3, -1, 2**32, 0.5, np.nan)),
        *([Actions(discrete=np.int32([[0], [bad]]))] for bad in (3, -1)),
    ],
)
def test_actions_that_do_not_fit_are_refused_and_can_be_replaced(actions):
    session = waiting(2, brain(continuous=2, branches=[3]))
    with pytest.raises(PolicyError):
        session.step(actions)
    assert len(sent(session.step([Actions()]))) == 2


def test_a_reply_that_unity_would_drop_is_refused():
    with pytest.raises(ProtocolError, match="4 MiB"):
        waiting(200, brain(continuous=8000)).step([Actions()])
    with pytest.raises(ProtocolError, match="4 MiB"):
        connected().reset(bytes(4 << 20))


@pytest.mark.parametrize(
    "fields",
    [
        {"continuous_actions": bytes(5)},
        {"discrete_actions": [1, 1]},
        {"legacy_actions": np.float32([0, np.nan]).tobytes()},
    ],
)
def test_a_recorded_action_must_fit_its_spec(fields):
    with pytest.raises(ProtocolError, match="'Walker'"):
        decode_actions([pb.AgentAction(**fields)], BehaviorSpec("Walker", (), 1, (3,)))
