"""Fuzzes the wire's decoders: `pip install atheris; python benchmarks/fuzz.py -max_total_time=120`.

Any exception but a ProtocolError is a fault. Arguments go to libFuzzer, which writes a failing
input to the current folder.
"""

import io
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np
from PIL import Image

from bridge.errors import ProtocolError
from bridge.steps import Actions
from bridge.wire import unity_pb2 as pb

with atheris.instrument_imports(include=["bridge.wire"]):
    from bridge.wire.actions import decode_actions
    from bridge.wire.channels import parameter_frames, read_parameter, read_stat, stat_frame
    from bridge.wire.session import Session, Stepped
    from bridge.wire.side_channels import pack, unpack


def request(**output: object) -> bytes:
    return pb.Message(header={"status": 200}, output=output).SerializeToString()


HELLO = request(initialization={"communication_version": "1.5.0", "package_version": "4.0.0"})


def seeds() -> list[bytes]:
    file = io.BytesIO()
    Image.fromarray(np.arange(27, dtype=np.uint8).reshape(3, 3, 3)).save(file, "PNG")
    image = {"compression_type": pb.PNG, "compressed_data": file.getvalue() * 2}
    sensors = [
        {"shape": [2], "float_data": {"data": bytes(8)}, "dimension_properties": [1], "name": "v"},
        {"shape": [2, 1, 2], "float_data": {"data": bytes(16)}, "dimension_properties": [1, 2, 2]},
        {**image, "shape": [2, 3, 3], "compressed_channel_mapping": [0, 0, 0, 1, -1, -1]},
        {**image, "shape": [3, 3, 5], "dimension_properties": [2, 2, 1]},
    ]
    brains = [
        {"action_spec": {"num_continuous_actions": 1, "discrete_branch_sizes": [2]}},
        {"legacy_action_sizes": [2]},
    ]
    frames = pack([stat_frame("key", 1), *parameter_frames({"mass": 2})])
    messages = [HELLO]
    for chosen in [sensors, *([sensor] for sensor in sensors)]:
        info = {"observations": chosen, "reward": 1, "action_mask": b"\0\1"}
        infos = [{**info, "id": number, "done": number == 1} for number in range(8)]
        step = {"agent_infos": [{"value": {"infos": infos}}], "side_channel": frames}
        messages += [request(step=step, initialization={"brain_parameters": [b]}) for b in brains]
    return messages


def exchange(data: bytes) -> None:
    with suppress(ProtocolError):
        Session(0, 0).receive(data)
    session = Session(0, 0)
    session.receive(HELLO)
    session.receive(request())
    try:
        event = session.receive(data)
    except ProtocolError:
        return
    if not isinstance(event, Stepped):
        return
    with suppress(ProtocolError):
        pb.Message.FromString(session.step([Actions()] * len(event.lists)))
        for _, payload in unpack(event.side_channel):
            with suppress(ProtocolError):
                read_stat(payload, 0)
            with suppress(ProtocolError):
                read_parameter(payload)
            for spec, _, _ in event.lists:
                decode_actions([pb.AgentAction(legacy_actions=payload)], spec)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, "-timeout=20", *sys.argv[1:]], exchange)
        atheris.Fuzz()
