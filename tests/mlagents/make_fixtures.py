"""Has ML-Agents build each kind of network, and save it as its trainers do.

Run it with the Python of an environment that has mlagents 1.1.0, from the project's root:

    pip install --no-deps --target old/0.25.0 mlagents==0.25.0    # and so for each of RELEASES
    python -m tests.mlagents.make_fixtures runs
    PYTHONPATH=old/0.25.0 python -m tests.mlagents.make_fixtures runs
    tar -cJf tests/fixtures/mlagents.tar.xz -C runs .

Weights repeat after a few dozen numbers, so that the archive is small. With `--random` they don't.
To test such runs, name their folder in PLAYBRIDGE_MLAGENTS_RUNS.
"""

# ruff: noqa: E402
import copy
import json
import sys
from pathlib import Path

import cattr
import numpy as np
import torch

# Releases before 1.0 register hooks in a way that Python 3.10 refuses.
_register = cattr.register_structure_hook
cattr.register_structure_hook = lambda kind, hook: (
    _register(kind, hook)
    if isinstance(kind, type)
    else cattr.register_structure_hook_func(lambda other: other == kind, hook)
)

import mlagents.trainers.trainer  # noqa: F401 (its modules import each other in a circle)
from mlagents.trainers import __version__ as release
from mlagents.trainers.behavior_id_utils import BehaviorIdentifiers
from mlagents.trainers.poca.trainer import POCATrainer
from mlagents.trainers.ppo.trainer import PPOTrainer
from mlagents.trainers.sac.trainer import SACTrainer
from mlagents.trainers.settings import TrainerSettings
from mlagents.trainers.training_status import GlobalTrainingStatus, StatusType
from mlagents_envs import base_env

from tests.mlagents.kinds import GROUP, KINDS, RELEASES, ROWS, SIGNALS, STEP

TRAINERS = {"ppo": PPOTrainer, "poca": POCATrainer, "sac": SACTrainer}
CHANNELS_LAST = release.startswith("0.")
PROPERTIES = {1: (1,), 2: (4, 1), 3: (2, 2, 1) if CHANNELS_LAST else (1, 2, 2)}
PERIOD = 100_003 if "--random" in sys.argv else 61


def build(kind, home):
    sensors = [
        base_env.ObservationSpec(
            (*shape[1:], shape[0]) if CHANNELS_LAST and len(shape) == 3 else shape,
            tuple(map(base_env.DimensionProperty, PROPERTIES[len(shape)])),
            base_env.ObservationType(int(index in kind.goals)),
            f"sensor{index}",
        )
        for index, shape in enumerate(kind.shapes)
    ]
    spec = base_env.BehaviorSpec(sensors, base_env.ActionSpec(kind.continuous, kind.branches))
    settings = cattr.structure(copy.deepcopy(kind.settings()), TrainerSettings)
    trainer = TRAINERS[kind.trainer]("A", 1, settings, True, False, 0, str(home))
    name = BehaviorIdentifiers.from_name_behavior_id("A?team=0")
    trainer.add_policy(name, trainer.create_policy(name, spec))
    return trainer


def disturb(trainer):
    """Leaves nothing at its neutral start, and Adam's first moments at a tenth of the weights."""
    rng = np.random.RandomState(1)
    pool, modules = rng.normal(size=PERIOD).astype("f"), trainer.model_saver.modules.values()
    for module in modules:
        for weight in module.parameters() if isinstance(module, torch.nn.Module) else ():
            if weight.requires_grad and weight.numel():
                scale = 2.0 ** -round(np.log2(weight[0].numel()) / 2) if weight.ndim > 1 else 0.25
                numbers = np.resize(np.roll(pool, rng.randint(PERIOD)), weight.shape) * scale
                weight.data, weight.grad = torch.tensor(numbers), torch.tensor(numbers)
        for each in module.modules() if isinstance(module, torch.nn.Module) else ():
            if hasattr(each, "running_mean"):
                rows = np.random.RandomState(2).normal(1, 3, (50, len(each.running_mean)))
                each.update(torch.tensor(rows.astype("f")))
    for module in modules:
        if isinstance(module, torch.optim.Adam):
            module.param_groups[0]["lr"] = 0
            module.step()


def answers(trainer, kind):
    """What its own torch modules say of the kind's rows."""
    observations, mask, memory = kind.rows()
    if CHANNELS_LAST:
        observations = [it.transpose(0, 2, 3, 1) if it.ndim == 4 else it for it in observations]
    observations, actor = list(map(torch.tensor, observations)), trainer.policy.actor
    memory = torch.tensor(memory)[None] if "memory" in kind.network else None
    encoding, after = actor.network_body(observations, memories=memory)
    policy = actor.action_model._get_dists(encoding, torch.tensor(mask).float())
    found = {} if memory is None else {"memory": after[0]}
    if kind.continuous:
        found |= {"mean": policy.continuous.mean, "deviation": policy.continuous.std}
    if kind.branches:
        found["chances"] = torch.cat([each.probs for each in policy.discrete], dim=1)

    def by_signal(values):
        return torch.cat([values[name].reshape(ROWS, -1) for name in SIGNALS], dim=1)

    if kind.trainer == "ppo":
        found["value"] = by_signal(trainer.optimizer.critic.critic_pass(observations, memory)[0])
    elif kind.trainer == "sac":
        actions = found["mean"].tanh() if kind.continuous else None
        found["q"] = torch.stack(
            [*map(by_signal, trainer.optimizer.q_network(observations, actions))]
        )
    elif memory is None:  # each row's mates are the rows after it
        group = [[it.roll(-n, 0) for it in observations] for n in range(GROUP)]
        found["value"] = by_signal(trainer.optimizer.critic.critic_pass(group)[0])
    return {name: each.tolist() for name, each in found.items()}


def store(kind, run):
    trainer = build(kind, run / "A")
    disturb(trainer)
    trainer.policy.set_step(STEP)
    with torch.no_grad():
        (run / "run_logs").mkdir(parents=True)
        (run / "answers.json").write_text(json.dumps(answers(trainer, kind)))
    trainer.model_saver.save_checkpoint("A", STEP)
    (run / f"A/A-{STEP}.pt").unlink()  # a copy of checkpoint.pt
    (run / f"A/A-{STEP}.onnx").rename(run / "A.onnx")
    if hasattr(StatusType, "ELO"):  # 0.25 keeps no rating
        GlobalTrainingStatus.set_parameter_state("A", StatusType.ELO, 1345.5)
    GlobalTrainingStatus.set_parameter_state("height", StatusType.LESSON_NUM, 1)
    GlobalTrainingStatus.save_state(str(run / "run_logs/training_status.json"))


if __name__ == "__main__":
    if not CHANNELS_LAST:
        from mlagents.plugins.trainer_type import register_trainer_plugins

        register_trainer_plugins()
    for each in RELEASES[release]:
        store(KINDS[each], Path(sys.argv[1], release, each))
