"""An engine's messages, built with the plain protobuf classes and Pillow."""

import io

import numpy as np
from PIL import Image

from bridge.wire import unity_pb2 as pb
from bridge.wire.session import Session

KEY = "Walker?team=0"


def request(output=None, status=200):
    return pb.Message(header=pb.Header(status=status), output=output).SerializeToString()


def hello(api="1.5.0", package="4.0.0"):
    start = pb.InitializationOutput(name="Game", communication_version=api, package_version=package)
    return request(pb.Output(initialization=start))


def connected(package="4.0.0", api="1.5.0"):
    session = Session(player=3, seed=0)
    session.receive(hello(api, package))
    session.receive(request())
    return session


def brain(key=KEY, continuous=0, branches=()):
    spec = pb.ActionSpec(num_continuous_actions=continuous, discrete_branch_sizes=branches)
    return pb.BrainParameters(brain_name=key, action_spec=spec)


def step(lists, *brains, side_channel=b""):
    """`lists` maps keys to AgentInfos; a plain list is KEY's."""
    pairs = lists.items() if isinstance(lists, dict) else [(KEY, lists)]
    entries = [pb.AgentInfoEntry(key=key, value={"infos": infos}) for key, infos in pairs]
    return request(
        pb.Output(
            step=pb.StepOutput(agent_infos=entries, side_channel=side_channel),
            initialization={"brain_parameters": brains} if brains else None,
        )
    )


def agent(*observations, **fields):
    return pb.AgentInfo(observations=observations, **fields)


def raw(values, shape=None, name="eyes", **fields):
    values = np.asarray(values, "<f4")
    shape = values.shape if shape is None else shape
    return pb.Observation(shape=shape, float_data={"data": values.tobytes()}, name=name, **fields)


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(file, "PNG")
    return file.getvalue()


def compressed(data, shape, mapping=(), properties=(1, 2, 2)):
    return pb.Observation(
        shape=shape,
        compression_type=pb.PNG,
        compressed_data=data,
        compressed_channel_mapping=mapping,
        dimension_properties=properties,
        name="eyes",
    )


def decode(*infos, package="4.0.0", **actions):
    """The list that a new session makes of some agents."""
    (decoded,) = connected(package).receive(step(infos, brain(**actions))).lists
    return decoded
