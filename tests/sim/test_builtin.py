from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from bridge import catalog
from bridge.errors import InputError
from bridge.sim import LocalPlayers, load
from bridge.sim.load import load_scene
from bridge.sim.scenes import pixels
from bridge.steps import Actions
from tests.sim.helpers import column, play
from trainers.config import load_config


def builtin(name, *arguments, **options):
    return LocalPlayers([load_scene(f"builtin:{name}", arguments)], **options)


def mean_return(reports):
    return column(reports, "reward").sum(dtype=float) / column(reports, "done").sum()


def steady(spec, steps):
    state = steps.observations[0]
    return Actions(-4 * state[:, :2] - 0.6 * state[:, [2, 4]] - 0.9 * state[:, [5, 7]])


def test_a_balanced_ball_is_interrupted_with_a_return_of_100():
    reports = play(builtin("balance"), 1001, steady)
    assert column(reports, "done").sum() == column(reports[-1:], "interrupted").sum() == 32
    assert mean_return(reports) == pytest.approx(100)


@pytest.mark.parametrize("policy", [None, lambda spec, steps: Actions()])
def test_a_ball_left_to_chance_falls(policy):
    reports = play(builtin("balance"), 300, policy)
    assert set(column(reports, "reward")[column(reports, "done")]) == {-1}
    assert mean_return(reports) < 3


def test_a_heavier_ball_falls_sooner():
    returns = []
    for mass in 1.0, 10.0:
        players = builtin("balance")
        players.set_parameters({"mass": mass})
        returns.append(mean_return(play(players, 200, lambda spec, steps: Actions())))
        assert {stat.value for stat in players.take_stats()} == {mass}
    assert returns[1] < returns[0] - 0.3


def test_churn_shows_every_way_to_end_and_rewards_the_cue():
    players = builtin("churn")
    reports = play(
        players, 200, lambda _, s: Actions(discrete=s.observations[0].argmax(1)[:, None])
    )
    assert {stat.value for stat in players.take_stats()} == {1}
    seen, living = Counter(), {}
    for report in reports:
        ended, deciding = {}, {}
        for spec, _, steps in report.lists:
            for agent, done, cut in zip(steps.agent_id, steps.done, steps.interrupted, strict=True):
                (ended if done else deciding)[agent] = spec.name
                seen["interrupted"] += cut
        assert len(deciding) == 32
        seen["zero step"] += len(ended.keys() - living.keys())
        for agent, name in living.items():
            assert ended.get(agent, name) == name
            after = "gone" if agent not in deciding else deciding[agent] == name
            seen[agent in ended, after] += 1
        living = deciding
    assert len(seen) == 8
    assert min(seen.values()) > 50


def test_walking_by_the_picture_is_perfect_play():
    def walk(spec, steps):
        cells = steps.observations[0][:, :, :: pixels.ZOOM, :: pixels.ZOOM].reshape(-1, 3, 16)
        walker, goal = (np.stack(np.divmod(cells[:, c].argmax(1), 4), 1) for c in (2, 1))
        move = ((goal - walker) @ pixels.MOVES.T).argmax(axis=1)
        assert steps.action_mask[np.arange(len(steps)), move].all()
        return Actions(discrete=move[:, None])

    reports = play(builtin("pixels"), 200, walk)
    assert mean_return(reports) == pytest.approx(0.92, abs=0.01)
    assert not column(reports, "action_mask").all()


@pytest.mark.parametrize("name", catalog.BUILTIN)
def test_a_scene_has_its_agents_in_every_area_and_a_config_for_them(name):
    reports = builtin(name, "--agents", "3", "-batchmode", "-screen-width", "9", num_areas=2).poll(
        0
    )
    ids = np.sort(column(reports, "agent_id"))
    if name == "lines":  # two boards in each area, at which one of two players begins
        assert (ids // 2).tolist() == list(range(4))
    else:
        assert ids.tolist() == list(range(6))
    config = load_config(catalog.default_config(f"builtin:{name}"))
    assert set(config.behaviors) == {each.spec.name for each in reports[0].lists}


def test_a_slowed_scene_sleeps_for_the_rest_of_each_step(monkeypatch):
    naps, clock = [], iter([0, 0.002, 1, 1.007])
    monkeypatch.setattr(
        load, "time", SimpleNamespace(sleep=naps.append, perf_counter=clock.__next__)
    )
    play(builtin("churn", "--step-ms", "5", "--agents", "1"), 3)
    assert naps == pytest.approx([0.003, 0])


@pytest.mark.parametrize(
    "arguments", ["--agents 0", "--agents many", "--agent 3", "--step-ms nan", "--copies 2"]
)
def test_a_bad_flag_shows_the_good_ones(arguments):
    with pytest.raises(InputError, match=r"\[--agents N\]"):
        builtin("balance", *arguments.split())


@pytest.mark.parametrize("env", ["Builds/Game", "C:\\Games\\Game.exe", "gym", "other:thing"])
def test_a_build_is_not_ours_to_launch(env):
    assert catalog.command(env) is None
    assert catalog.default_config(env) is None


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ("builtin:balanse", "There are balance, churn"),
        ("gym:", "needs a name"),
        ("pettingzoo:absent_package.game_v0", "needs the module absent_package"),
        ("absent.py", "no script"),
    ],
)
def test_a_bad_spec_is_refused_before_any_launch(env, words):
    with pytest.raises(InputError, match=words):
        catalog.command(env)


@pytest.mark.parametrize("kind", ["gym", "pettingzoo"])
def test_a_missing_extra_says_what_to_install(kind, monkeypatch):
    monkeypatch.setattr(catalog, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=f"pip install .*{kind}"):
        catalog.command(f"{kind}:anything")
