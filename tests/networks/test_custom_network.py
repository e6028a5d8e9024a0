from pathlib import Path

import numpy as np

from bridge.sim.local import LocalPlayers
from tests.docs import code_blocks
from tests.networks.samples import make_steps
from tests.scenes import Identity
from trainers import train
from trainers.export.runtime import OnnxPolicy

CONFIG = """
behaviors:
  Identity:
    trainer_type: ppo
    hyperparameters: {batch_size: 64, buffer_size: 256, learning_rate: 3e-3}
    network_settings: {custom_network: "my_network.py:Residual", hidden_units: 16, num_layers: 1}
    max_steps: 4000
"""


def test_the_documented_network_learns_and_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (source,) = code_blocks("networks.md")
    Path("my_network.py").write_text(source, "utf-8")
    Path("config.yaml").write_text(CONFIG, "utf-8")
    scene = Identity(branches=(3,))
    result = train("config.yaml", players=LocalPlayers([scene]), run_id="mine", seed=1)
    assert scene.score > 0.9

    actor = result.learners["Identity"].policy.actor
    assert type(actor.body.encoder.custom).__name__ == "Residual"
    steps = make_steps(actor.spec, 3)
    steps.observations[0], steps.action_mask[:] = np.eye(3, dtype=np.float32), True
    model = Path("results/mine/Identity.onnx").read_bytes()
    actions = OnnxPolicy(model, actor.spec, deterministic=True).act(steps)
    assert actions.discrete.tolist() == [[0], [1], [2]]
