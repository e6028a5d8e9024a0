import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.errors import InputError
from bridge.experience.table import Ending, Experience
from bridge.recordings import demo
from bridge.recordings.dataset import open_dataset
from tests.offline.data import check_segments, demo_file, demo_records, floats, unique_rows
from trainers.learner import Context
from trainers.rewards.demonstrations import Demonstrations

LAYOUTS = ["current", "early", "earliest"]


def read(path):
    dataset = open_dataset(path)
    [name] = dataset.specs
    parts = list(dataset.read(name))
    check_segments(parts)
    assert dataset.specs[name].unity_package == "unknown"
    return dataset, Experience.concatenate(parts)


def write(folder, data):
    (folder / "test.demo").write_bytes(data)
    return folder / "test.demo"


def check_episodes(table, lengths):
    """That these are the episodes of `demo_records`, each action with its own observation."""
    rows = table.transitions
    expected = [(e, t) for e, length in enumerate(lengths, 1) for t in range(1, length + 1)]
    expected = np.array(expected).reshape(-1, 2)
    np.testing.assert_equal(table.observations[0][rows, :2], expected)
    np.testing.assert_allclose(table.continuous[rows], expected / 100, rtol=1e-6)
    np.testing.assert_equal(table.reward[rows + 1], expected[:, 1])
    np.testing.assert_equal(table.step[rows] + 1, expected[:, 1])


@given(
    st.sampled_from(LAYOUTS),
    st.lists(st.integers(1, 5), max_size=4),
    st.integers(1, 3),
    st.integers(1, 8),
    st.booleans(),
)
def test_each_action_is_paired_with_what_it_answered(
    tmp_path, monkeypatch, layout, whole, rest, chunk, closed
):
    monkeypatch.setattr(demo, "_MAX_CHUNK_RECORDS", chunk)
    records = demo_records([*whole, rest], layout)
    dataset, table = read(write(tmp_path, demo_file(records, layout, closed=closed)[0]))
    check_episodes(table, [*whole, rest])
    assert table.step[table.ending == Ending.TERMINAL].tolist() == whole
    assert not table.continuous[table.done].any()
    description = dataset.describe()
    assert (description["steps"], description["demos"][0]["layout"]) == (len(records), layout)
    assert ["never closed" in each for each in dataset.problems] == ([] if closed else [True])


def test_a_timeout_is_no_terminal_and_a_lone_done_is_no_row(tmp_path):
    records = demo_records([2, 3, 1], "current")
    records[2].agent_info.max_step_reached = True
    records[3:3] = [records[2]]
    _, table = read(write(tmp_path, demo_file([records[2], *records])[0]))
    check_episodes(table, [2, 3, 1])
    ends = table.ending[table.next < 0].tolist()
    assert ends == [Ending.INTERRUPTED, Ending.TERMINAL, Ending.ABANDONED]


@given(st.sampled_from(LAYOUTS), st.booleans(), st.integers(1, 6), st.data())
def test_a_cut_file_gives_its_whole_episodes_and_the_offset(
    tmp_path, monkeypatch, layout, closed, chunk, data
):
    monkeypatch.setattr(demo, "_MAX_CHUNK_RECORDS", chunk)
    lengths = [3, 1, 4, 2]
    records = demo_records(lengths, layout)
    content, offsets = demo_file(records, layout, closed=closed)
    broken = data.draw(st.integers(0, len(records) - 1))
    cut = data.draw(st.integers(offsets[broken] + 1, offsets[broken + 1] - 1))
    path = write(tmp_path, content[:cut])
    if whole := sum(record.agent_info.done for record in records[:broken]):
        dataset, table = read(path)
        check_episodes(table, lengths[:whole])
        assert f"at byte {offsets[broken]} " in dataset.problems[0]
    else:
        with pytest.raises(InputError, match=f"at byte {offsets[broken]} .*before any whole"):
            open_dataset(path)


@given(st.sampled_from(LAYOUTS), st.floats(0, 1, exclude_max=True), st.binary(max_size=6))
def test_junk_anywhere_spares_the_episodes_before_it(tmp_path, layout, where, junk):
    records = demo_records([3, 3, 3, 3], layout)
    content, offsets = demo_file(records, layout)
    at = int(where * len(content))
    path = write(tmp_path, content[:at] + junk + content[at + 3 :])
    whole = sum(r.agent_info.done for r, end in zip(records, offsets[1:], strict=True) if end <= at)
    try:
        dataset, table = read(path)
    except InputError:
        assert not whole
    else:
        dataset.describe()
        if whole and (layout == "current" or at < offsets[-2]):  # the end tells old files apart
            check_episodes(table.take(np.arange(4 * whole)), [3] * whole)


def test_a_record_that_parses_but_does_not_decode_is_damage(tmp_path):
    records = demo_records([3, 3, 3], "current")
    records[6].agent_info.observations[0].float_data.data = floats([1])
    content, offsets = demo_file(records)
    dataset, table = read(write(tmp_path, content))
    check_episodes(table, [3])
    assert f"at byte {offsets[6]} " in dataset.problems[0]


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "damaged at byte 0"),
        (b"behaviors:\n  Ball:\n", "is no .demo file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (demo_file([])[0], "holds no steps"),
        (demo_file(demo_records([2], "current"), version=2)[0], "format 2.*Upgrade"),
        (demo_file([])[0][:33] + b"\xff" * 40, "at byte 33 .*too large"),
    ],
)
def test_a_useless_file_says_why(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        open_dataset(write(tmp_path, content))


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)], ids=["chw", "hwc"])
def test_a_raw_images_order_is_told_by_its_content(tmp_path, order):
    image = np.zeros((3, 8, 8), np.float32)
    image[0, :4], image[2, 2:7, 1:6] = 1, 0.5
    records = demo_records([2], "current")
    for record in records:
        sensor = record.agent_info.observations.add(shape=[3, 8, 8], dimension_properties=[1, 2, 2])
        sensor.float_data.data = floats(image.transpose(order))
    _, table = read(write(tmp_path, demo_file(records)[0]))
    np.testing.assert_equal(table.observations[1][0], image)


@pytest.mark.parametrize(
    "file, layout, figures, shapes, actions, checksum",
    [
        ("Expert3DBall", "earliest", (549, 1, 54.79974), [[8]], (2, []), 2.73689),
        ("ExpertBasic", "earliest", (73, 11, 0.84364), [[20]], (0, [3]), 1),
        ("ExpertPyramid", "current", (1751, 10, 1.62637), [[56]] * 3 + [[4]], (0, [5]), 48.03247),
        ("ExpertGridWorld", "current", (53, 14, 0.91), [[3, 64, 84]], (0, [5]), 5826.722),
        ("testdcvis", "earliest", (38, 1, 0), [[3, 84, 84], [0]], (0, [3, 3, 3, 2]), 2114695),
    ],
)
def test_unitys_own_demos_read(unity_samples, file, layout, figures, shapes, actions, checksum):
    dataset, table = read(unity_samples / "demos" / f"{file}.demo")
    found = dataset.describe()
    steps, episodes, mean_reward = figures
    assert (found["steps"], sum(found["episodes"].values())) == (steps, episodes)
    earned = unique_rows([table])["reward"].sum()  # a row at a chunk's edge comes twice
    assert earned / episodes == pytest.approx(mean_reward, rel=1e-4)
    assert (found["demos"][0]["layout"], found["observation_shapes"]) == (layout, shapes)
    assert (found["continuous_size"], found["discrete_branches"]) == actions
    assert sum(float(sensor[0].sum()) for sensor in table.observations) == pytest.approx(checksum)
    assert not dataset.problems


def test_unitys_3dball_tilts_as_its_actions_say(unity_samples):
    _, table = read(unity_samples / "demos" / "Expert3DBall.demo")
    rows = table.transitions
    tilted = table.observations[0][rows + 1, 0] - table.observations[0][rows, 0]
    assert np.corrcoef(tilted, table.continuous[rows, 0])[0, 1] > 0.99


def recorded_by_unity(builds, scene, folder):
    command = [builds / f"{scene}.x86_64", "--heuristic", "--frames", "300", "--record", folder]
    subprocess.run(command, check=True, capture_output=True)
    return read(folder)[1]


def test_the_real_clients_continuous_actions_pair(unity_builds, tmp_path):
    table = recorded_by_unity(unity_builds, "Balance", tmp_path)
    seen = table.observations[0][table.transitions]
    expert = -4 * seen[:, :2] - 0.5 * seen[:, [2, 4]] - 0.8 * seen[:, [5, 7]]
    assert len(seen) > 50
    np.testing.assert_allclose(table.continuous[table.transitions], expert.clip(-1, 1), atol=1e-5)


def test_the_real_clients_discrete_actions_pair_across_episodes(unity_builds, tmp_path):
    table = recorded_by_unity(unity_builds, "Switch", tmp_path)
    rows = table.transitions
    assert table.done.sum() > 10
    np.testing.assert_equal(table.discrete[rows, 0], table.observations[0][rows, :3].argmax(1))


def test_an_action_outside_its_branch_is_named_and_is_no_damage(tmp_path):
    records = demo_records([5, 5], "current")
    for at, record in enumerate(records):
        record.action_info.discrete_actions.extend([1, 7 if at in (2, 9) else 0])
    path = write(tmp_path, demo_file(records, branches=(2, 3))[0])
    dataset, table = read(path)
    [problem] = dataset.problems
    assert "action 7 in branch 1, which has actions 0 to 2" in problem
    assert len(table.transitions) == 6 and table.discrete.max() == 1

    expert = Demonstrations(str(path), table.spec, context := Context(), uses_actions=False)
    assert len(expert.transitions.rows) == 10 and not [*context.findings]
    Demonstrations(str(path), table.spec, context)
    assert [each.what for each in context.findings] == [problem]
