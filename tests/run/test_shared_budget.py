import pytest

from bridge import BehaviorSpec, SensorSpec
from trainers.buffers.replay.budget import plan_replay, replay_need
from trainers.config import load_config
from trainers.learner import Context
from trainers.run.budget import Budget

GB, SAC = 10**9, {"trainer_type": "sac"}
VECTOR, CAMERA = SensorSpec("x", (4,)), SensorSpec("eye", (3, 256, 256), "uint8")


def shares(config, *arrivals):
    """Each behavior's bytes of replay and batches, of 4 GB, and whether anything was cut."""
    config, used = load_config(config, {"memory_budget": "4GB"}), []
    budget = Budget(config)
    for arrival in arrivals:
        specs = [BehaviorSpec(name, (sensor,), 2) for name, sensor in arrival.items()]
        for spec in specs:
            budget.expect(spec)
        for spec in specs:
            share = budget.take(spec, settings := config.for_behavior(spec.name))
            if settings.trainer_type != "ppo":
                layout = {"mates": ("int64", (8,))} if settings.trainer_type == "maddpg" else {}
                context = Context(memory_budget=share)
                plan_replay(spec, settings, layout, context)
                used.append((min(share, replay_need(spec, settings)), bool([*context.findings])))
    assert sum(size for size, _ in used) <= 4 * GB
    return used


@pytest.mark.parametrize("trainer", ["sac", "maddpg"])
@pytest.mark.parametrize("late", [False, True])
def test_many_small_behaviors_all_get_their_whole_buffer(late, trainer):
    arrivals = [{f"A{n}": VECTOR} for n in range(100)]
    together = [{name: VECTOR for each in arrivals for name in each}]
    used = shares(
        {"default_settings": {"trainer_type": trainer}}, *(arrivals if late else together)
    )
    assert not any(cut for _, cut in used)


def test_a_large_behavior_gets_what_the_others_do_not_need():
    config = {"behaviors": {"Large": SAC, "Small": SAC, "OnPolicy": {}}}
    (large, _), (_, cut) = shares(config, {"Large": CAMERA, "Small": VECTOR})
    assert large > 3.9 * GB and not cut


def test_a_listed_behavior_that_is_late_still_gets_its_part():
    used = shares({"behaviors": {"A": SAC, "B": SAC}}, {"A": CAMERA}, {"B": CAMERA})
    assert used == [(2 * GB, True)] * 2


def test_large_behaviors_share_evenly_and_a_latecomer_gets_half_of_the_rest():
    config = {"default_settings": SAC}
    assert set(shares(config, {f"A{n}": CAMERA for n in range(24)})) == {(4 * GB // 25, True)}
    late = shares(config, *({f"A{n}": CAMERA} for n in range(3)))
    assert [size for size, _ in late] == [2 * GB, GB, GB // 2]
