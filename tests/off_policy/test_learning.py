import numpy as np
import pytest
import torch

from bridge.specs import BehaviorSpec, SensorSpec
from tests.off_policy.harness import Run, settings_for
from tests.scenes import Identity, SpecScene

VECTOR = SensorSpec("vector", (2,))
PICTURE = SensorSpec("picture", (1, 36, 36), "uint8")
GOAL = SensorSpec("goal", (2,), goal=True)
ENTITIES = SensorSpec("entities", (3, 2), variable_length=True)
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 16}}


def tuned(trainer, network=None, **options):
    cool = {"init_entcoef": 0.02} if trainer == "sac" else {}
    return settings_for(trainer, network, **cool, **options)


@pytest.mark.parametrize("actions", [(2, ()), (0, (3, 2)), (1, (3,))], ids=str)
@pytest.mark.parametrize("trainer", ["sac", "td3", "ddpg"])
def test_it_learns_to_repeat_the_cue(trainer, actions):
    scene = Identity(*actions, masks=True)
    assert Run(scene, tuned(trainer)).train(1600).evaluate() > 0.9
    assert scene.forbidden == 0


def test_it_learns_with_priorities_and_n_steps():
    settings = tuned("td3", gamma=0.5, n_step=3, prioritized_replay=True, buffer_size=1000)
    assert Run(Identity(0, (3,), episode_length=4), settings).train(1600).evaluate() > 0.9


@pytest.mark.parametrize("trainer", ["sac", "ddpg"])
def test_it_learns_from_pictures(trainer):
    settings = tuned(trainer, batch_size=32, learning_rate=1e-3)
    assert Run(Identity(0, (3,), image=True), settings).train(800).evaluate(100) > 0.9


def test_sac_learns_to_remember():
    scene = Identity(0, (2,), episode_length=4, remember=True)
    assert Run(scene, tuned("sac", MEMORY)).train(1200).evaluate(200) > 0.95


@pytest.mark.parametrize(("interrupted", "value"), [(True, 2.0), (False, 1.0)])
@pytest.mark.parametrize("trainer", ["sac", "ddpg"])
def test_a_timeout_keeps_bootstrapping_and_a_terminal_does_not(trainer, interrupted, value):
    scene = SpecScene(
        BehaviorSpec("A", (VECTOR,), 1), 16, episode_length=1, interrupted=interrupted
    )
    run = Run(scene, tuned(trainer, gamma=0.5)).train(900)
    assert run.metrics["Policy/Extrinsic Value"] == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize(("start", "rises"), [(1e-4, True), (1.0, False)])
def test_temperatures_move_toward_their_target_entropy(start, rises):
    run = Run(Identity(1, (2,)), settings_for("sac", init_entcoef=start, learning_rate=1e-2))
    before = run.train(700).learner.log_alpha.detach().clone()
    assert ((run.train(200).learner.log_alpha > before) == rises).all()


@pytest.mark.parametrize(
    ("sensors", "network"),
    [
        ((VECTOR, GOAL, ENTITIES), {"normalize": True}),
        *(
            ((VECTOR, PICTURE), {"vis_encode_type": kind})
            for kind in ("simple", "nature_cnn", "resnet", "match3", "fully_connected")
        ),
    ],
    ids=str,
)
@pytest.mark.parametrize("trainer", ["sac", "maddpg"])
def test_every_weight_of_every_network_trains(trainer, sensors, network):
    network = {**network, "hidden_units": 8, **(MEMORY if trainer == "sac" else {})}
    scene = SpecScene(BehaviorSpec("A", sensors, 1, (2,)), group_size=2, masks=True)
    run = Run(scene, settings_for(trainer, network, batch_size=8, buffer_init_steps=0))
    run.collect({})
    learner = run.learner
    before = {name: weight.clone() for name, weight in learner.named_parameters()}
    table = run.collect({"A": 12}).experience["A"]
    assert np.isfinite(list(learner.learn(table, 12).values())).all()
    still = [name for name, now in learner.named_parameters() if torch.equal(now, before[name])]
    assert not still


def test_a_seed_repeats_a_run():
    def weights(seed):
        run = Run(Identity(1, (2,)), settings_for("sac"), seed).train(200)
        return torch.cat([weight.ravel() for weight in run.learner.parameters()])

    assert torch.equal(weights(1), weights(1)) and not torch.equal(weights(1), weights(2))


@pytest.mark.parametrize("trainer", ["sac", "td3", "maddpg"])
def test_it_learns_beside_curiosity_and_rnd(trainer):
    extra = {"strength": 0.01, "gamma": 0.5, "network_settings": {"hidden_units": 8}}
    signals = {"extrinsic": {"gamma": 0.9}, "curiosity": extra, "rnd": extra}
    settings = tuned(
        trainer, behavior={"reward_signals": signals}, reward_signal_steps_per_update=40
    )
    run = Run(Identity(1, (2,)), settings).train(1000)
    assert {"Policy/Curiosity Value", "Losses/RND Loss"} <= run.metrics.keys()
    assert run.evaluate() > 0.85


@pytest.mark.parametrize("continuous", [0, 1])
def test_a_mask_that_seldom_leaves_a_choice_does_not_drive_the_temperature_up(continuous):
    class Cooldown(SpecScene):
        def entries(self, team, rng, **columns):
            entries = super().entries(team, rng, **columns)
            self.mask[team][:, 1] = entries.steps.action_mask[:, 1] = rng.random(self.agents) < 0.1
            return entries

    scene = Cooldown(BehaviorSpec("A", (VECTOR,), continuous, (2,)), agents=16)
    metrics = Run(scene, settings_for("sac", learning_rate=0.02)).train(300).metrics
    assert metrics["Policy/Discrete Entropy Coeff"] < 1
