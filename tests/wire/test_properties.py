"""The fast reading equals the plain one, and no bytes give anything but a ProtocolError."""

from contextlib import suppress
from dataclasses import astuple

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.errors import ProtocolError
from bridge.steps import Actions
from bridge.wire import unity_pb2 as pb
from bridge.wire.behaviors import BehaviorDecoder
from bridge.wire.session import STENCIL_PATIENCE
from tests.wire.messages import KEY, agent, brain, compressed, connected, png, raw, step

SHAPES = st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=3), max_size=3)
EDITS = st.lists(st.tuples(st.integers(0, 10_000), st.binary(min_size=1, max_size=1)), max_size=3)
INT32 = st.integers(-(2**31), 2**31 - 1)
FIELDS = st.fixed_dictionaries(
    {},
    optional={
        "id": INT32,
        "reward": st.floats(width=32),
        "done": st.booleans(),
        "max_step_reached": st.booleans(),
        "action_mask": st.sampled_from([b"\0\1", b"\1\0"]),
        "group_id": INT32,
        "group_reward": st.floats(width=32),
    },
)


def edited(data, edits):
    data = bytearray(data)
    for at, byte in edits:
        data[at % len(data)] = byte[0]
    return bytes(data)


def received(session, data):
    """All that a session makes of a message, and its reply."""
    try:
        lists, mail = session.receive(data)
    except (ProtocolError, TypeError, ValueError) as error:  # the others: it isn't a step
        return str(error)
    columns = [[*steps.observations, *astuple(steps)[1:9]] for _, _, steps in lists]
    # A signalling NaN comes out of the parser as a quiet one.
    arrays = [(a.dtype, a.shape, repr(a.tolist())) for each in columns for a in each]
    return [each[:2] for each in lists], arrays, mail, session.step([Actions()] * len(lists))


@settings(max_examples=300)
@given(SHAPES, st.lists(FIELDS, min_size=1, max_size=4), st.binary(max_size=3), EDITS, EDITS)
def test_a_stencil_changes_nothing_but_the_speed(shapes, rows, mail, odd, edits):
    def message(seed, *brains):
        rng = np.random.default_rng(seed)
        infos = [agent(*(raw(rng.random(shape)) for shape in shapes), **it) for it in rows]
        return step({KEY: infos, "Other": infos[:1]}, *brains, side_channel=mail)

    plain, quick = connected(), connected()
    first, usual = message(0, brain(branches=[2]), brain("Other", 0, [2])), edited(message(1), odd)
    for data in first, usual, usual, edited(message(2), odd), edited(usual, edits), usual:
        plain._misses, quick._misses = 0, STENCIL_PATIENCE
        assert received(quick, data) == received(plain, data)


def test_a_steady_scene_is_soon_read_by_stencil_into_arrays_of_its_own(monkeypatch):
    def message(value, *brains):
        return step([agent(raw([value, n]), id=n, reward=value * n) for n in range(3)], *brains)

    session = connected()
    session.receive(message(1, brain()))
    for value in range(STENCIL_PATIENCE):
        session.receive(message(value + 1))
    monkeypatch.delattr(BehaviorDecoder, "decode")
    for value in 5, 7:
        ((_, _, steps),) = session.receive(message(value)).lists
        assert steps.observations[0].tolist() == [[value, 0], [value, 1], [value, 2]]
        assert (steps.reward.tolist(), steps.agent_id.tolist()) == (
            [0, value, 2 * value],
            [0, 1, 2],
        )
        steps.agent_id[:] = steps.observations[0][:] = 9


IMAGE = compressed(png(np.arange(12).reshape(2, 2, 3)), [2, 2, 2], [0, 1, -1])
VALID = step(
    [agent(raw([1, 2]), IMAGE, id=id, done=id == 1, action_mask=b"\0\1") for id in range(3)],
    brain(continuous=1, branches=[2]),
)


@settings(max_examples=500)
@given(EDITS)
def test_a_damaged_message_is_answered_or_refused(edits):
    session = connected()
    with suppress(ProtocolError):
        lists = getattr(session.receive(edited(VALID, edits)), "lists", [])
        for spec, _, steps in lists:
            expected = [(len(steps), *sensor.shape) for sensor in spec.sensors]
            assert [each.shape for each in steps.observations] == expected
        reply = pb.Message.FromString(session.step([Actions()] * len(lists)))
        answered = sum(len(entry.value.actions) for entry in reply.input.step.agent_actions)
        assert answered == sum(np.sum(~each.steps.done) for each in lists)
