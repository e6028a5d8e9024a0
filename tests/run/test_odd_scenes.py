"""Scenes that are strange, but that Unity allows."""

import numpy as np
import pytest

from bridge import BehaviorSpec, SensorSpec
from bridge.errors import InputError
from bridge.players import Report
from bridge.sim.local import LocalPlayers
from bridge.wire import unity_pb2 as pb
from bridge.wire.session import Session
from tests.scenes import SpecScene
from tests.training import small, train_on
from trainers import train


class Blind(LocalPlayers):
    """One agent with no sensors, as the wire brings it."""

    def __init__(self, actions):
        super().__init__([])
        self.session, self.replies = Session(0, seed=0), 0
        hello = pb.Message(header=pb.Header(status=200))
        start = hello.output.initialization
        start.communication_version = "1.5.0"
        start.brain_parameters.add(brain_name="Blind").action_spec.num_continuous_actions = actions
        self.step = pb.Message(header=pb.Header(status=200))
        for message in hello, self.step:
            self.session.receive(message.SerializeToString())
        self.step.output.step.agent_infos.add(key="Blind").value.infos.add(id=1)

    def poll(self, timeout):
        return [Report(0, self.session.receive(self.step.SerializeToString()).lists)]

    def reply(self, player, actions):
        reply = pb.Message.FromString(self.session.step(actions))
        self.replies += len(reply.input.step.agent_actions)


@pytest.mark.parametrize(("actions", "lack"), [(0, "actions"), (1, "observations")])
def test_a_behavior_that_cannot_learn_is_named_and_the_cure_works(actions, lack, tmp_path):
    with pytest.raises(InputError, match=f"'Blind'.* has no {lack}.*`policy: zero`"):
        train(small(), players=Blind(actions), results_dir=tmp_path)
    players = Blind(actions)
    result = train(small(policy="zero", max_steps=50), players=players, results_dir=tmp_path)
    assert result.behaviors["Blind"]["steps"] == players.replies >= 50


def test_one_agent_with_one_choice_and_an_empty_sensor_trains(tmp_path):
    spec = BehaviorSpec("A", (SensorSpec("empty", (0,)), SensorSpec("x", (2,))), 0, (1,))
    config = small(
        max_steps=10,
        hyperparameters={"batch_size": 1, "buffer_size": 1},
        network_settings={"normalize": True},
    )
    result = train_on(SpecScene(spec, agents=1, episode_length=1), config, tmp_path)
    assert result.behaviors["A"]["updates"] == 3 * 10 and result.models["A"].exists()
    assert all(np.isfinite(each).all() for each in result.learners["A"].policy.weights().values())
