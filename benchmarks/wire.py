"""CPU time to decode a step and to encode its reply: `python benchmarks/wire.py`."""

import io
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

from bridge.steps import Actions
from bridge.wire import unity_pb2 as pb
from bridge.wire.session import Session


def request(**output: object) -> bytes:
    return pb.Message(header={"status": 200}, output=output).SerializeToString()


def vector(rng: np.random.Generator) -> pb.Observation:
    data = rng.random(8, np.float32).tobytes()
    return pb.Observation(shape=[8], float_data={"data": data}, name="VectorSensor_size8")


def image(rng: np.random.Generator) -> pb.Observation:
    file = io.BytesIO()
    cells = 255 * rng.integers(0, 2, (3, 4, 3), np.uint8)
    Image.fromarray(cells.repeat(12, axis=0).repeat(12, axis=1)).save(file, "PNG")
    return pb.Observation(
        shape=[36, 48, 3], compression_type="PNG", compressed_data=file.getvalue()
    )


def microseconds(call: Callable[[], object], repeats: int) -> float:
    """The best of twenty rounds."""
    rounds = []
    for _ in range(20):
        start = time.thread_time()
        for _ in range(repeats):
            call()
        rounds.append(time.thread_time() - start)
    return 1e6 * min(rounds) / repeats


def main() -> None:
    rng = np.random.default_rng(0)
    brain = {"action_spec": {"num_continuous_actions": 2}}
    for sensor, count in (vector, 1), (vector, 12), (vector, 256), (vector, 2560), (image, 8):
        session = Session(player=0, seed=0)
        session.receive(request(initialization={"communication_version": "1.5.0"}))
        session.receive(request(initialization={"brain_parameters": [brain]}))
        infos = [{"id": id, "reward": 0.1, "observations": [sensor(rng)]} for id in range(count)]
        step = request(step={"agent_infos": [{"value": {"infos": infos}}]})
        actions = [Actions(rng.random((count, 2), np.float32))]
        decode = microseconds(partial(session.receive, step), 3 + 500 // count)
        encode = microseconds(partial(session.step, actions), 500)
        print(f"{count:5} x {sensor.__name__:6}  decode {decode:6.0f} us  encode {encode:4.0f} us")


if __name__ == "__main__":
    main()
