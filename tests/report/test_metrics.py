"""metrics.csv, and the page that a run writes."""

import shlex
import shutil
from pathlib import Path

import pytest

from bridge.players import Aggregation, Stat
from bridge.text import argument
from tests.pages import Page, read_csv
from tests.run.helpers import Hooks, Paid, board
from tests.training import small, train_on
from trainers.results.curves import MetricsFile, read_curves
from trainers.results.folder import RunFolder
from trainers.results.metrics import REWARD

ODD = '=cmd|"</script><img src=x>",\n\x1b[2J\N{SNOWMAN}'


@pytest.fixture
def run(tmp_path):
    def run(scene, config=None, **flags):
        return train_on(scene, config or small(), tmp_path, run_id="run", **flags).folder

    return run


def rewards(folder):
    rows = read_csv(folder / "metrics.csv")
    return [(int(it["step"]), float(it["value"])) for it in rows if it["tag"] == REWARD]


def test_the_first_format_is_read(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "fixtures/metrics-v1.csv", tmp_path / "metrics.csv")
    curves = read_curves(RunFolder(tmp_path))["Walker"]
    assert [list(each) for each in curves[REWARD]] == [[1000, 2000], [1.5, 3.25], [-0.25, 12.5]]
    assert curves['=Speed, "top"'].values == [3]


def test_a_run_keeps_what_tensorboard_gets_and_ends_with_a_page(run):
    folder = run(Paid([1, 2]))
    rows = read_csv(folder / "metrics.csv")
    assert list(rows[0]) == ["behavior", "step", "seconds", "tag", "value"]
    assert {row["tag"] for row in rows} == set(board(folder / "Paid").Tags()["scalars"])
    page = Page(folder / "report.html")
    assert page.charts["Reward"] == {"run": [[1000, 2000], [1, 2]]}
    assert {"Reward against time", "Episode length", "Entropy", "Value Loss"} < page.charts.keys()
    assert f"The model to ship: {folder / 'Paid.onnx'}" in page.text
    assert not page.values("src") + page.values("href")


def test_a_run_that_fell_ships_its_best_model(run):
    page = Page(run(Paid([1, 9, 9, 1, 1, 1]), small(max_steps=6000)) / "report.html")
    assert "Warning: collapsed" in page.text
    assert (
        page.text.partition("The model to ship: ")[2].partition("To try")[0].endswith("-best.onnx")
    )


def test_a_stopped_run_has_its_page_too(run):
    page = Page(
        run(Paid([1]), callbacks=[Hooks(on_summary=lambda it, *_: it.stop())]) / "report.html"
    )
    assert "--resume --run-id run" in page.text


@pytest.mark.parametrize("damage", ["torn", "missing", "saved by a spreadsheet"])
def test_a_resume_leaves_no_torn_or_doubled_rows(run, damage):
    folder = run(Paid([1, 2, 3]), small(max_steps=3000, checkpoint_interval=1000))
    shutil.copy(folder / "Paid/Paid-1000.pt", folder / "Paid/checkpoint.pt")
    file = folder / "metrics.csv"
    text = file.read_text(encoding="utf-8")
    file.unlink()
    if damage != "missing":
        torn = text + 'Paid,1000,9,"Torn' if damage == "torn" else text.replace(",", ";")
        file.write_text(torn, encoding="utf-8")
    run(Paid([7]), resume=True)
    rows = read_csv(file)
    assert rewards(folder) == [(1000, 1), (2000, 7)]
    assert len({(row["step"], row["tag"]) for row in rows}) == len(rows)
    seconds = [float(row["seconds"]) for row in rows]
    assert seconds == sorted(seconds) and seconds[-1] > seconds[0]


def test_watching_changes_neither_file_and_force_starts_both_afresh(run):
    folder = run(Paid([1]))
    files = folder / "metrics.csv", folder / "report.html"
    before = [each.read_bytes() for each in files]
    run(
        Paid([5]),
        resume=True,
        inference=True,
        callbacks=[Hooks(on_summary=lambda it, *_: it.stop())],
    )
    assert [each.read_bytes() for each in files] == before
    assert rewards(run(Paid([3]), force=True, max_steps=1000)) == [(1000, 3)]


def test_rows_that_cannot_be_written_go_with_the_next(tmp_path):
    metrics, path = MetricsFile(RunFolder(tmp_path), {}, False), tmp_path / "metrics.csv"
    path.rename(tmp_path / "away")
    path.mkdir()
    with pytest.raises(Exception, match="Can't write"):
        metrics.append("A", 1, 0, {REWARD: 1})
    path.rmdir()
    (tmp_path / "away").rename(path)
    metrics.append("A", 2, 0, {REWARD: 2})
    assert rewards(tmp_path) == [(1, 1), (2, 2)]


def test_names_from_the_game_stay_text(run):
    def record(run, harvest):
        for behavior in run.behaviors.values():
            behavior.metrics.note_stats([Stat(f" @{ODD}", 1, Aggregation.AVERAGE, 0)])

    folder = run(Paid([1], names=(ODD, "report.html")), callbacks=[Hooks(on_harvest=record)])
    names = {
        row[column] for row in read_csv(folder / "metrics.csv") for column in ("behavior", "tag")
    }
    assert sum("cmd" in name for name in names) == 2
    assert all(name.isprintable() and name.lstrip()[0] not in "=+-@" for name in names)
    page = Page(folder / "report.html")
    tags = [tag for tag, _ in page.tags]
    assert (tags.count("script"), tags.count("img"), tags.count("h2")) == (1, 0, 2)
    assert "</script><img src=x>" in page.text and "\N{SNOWMAN}" in page.text


def test_the_page_of_a_failed_run_says_so_and_its_command_can_be_pasted(tmp_path):
    def fail(*_):
        raise RuntimeError

    name, flags = "Jo's $run; b", {"callbacks": [Hooks(on_summary=fail)]}
    with pytest.raises(RuntimeError):
        train_on(Paid([1]), small(), tmp_path, run_id=name, **flags)
    text = Page(tmp_path / name / "report.html").text
    assert "The run failed" in text and "nothing looks wrong" not in text
    assert f"--resume --run-id {argument(name)}" in text
    assert shlex.split(argument(name, "linux")) == [name]
    assert argument(name, "win32") == f'"{name}"'


def test_a_finding_about_the_whole_run_stands_under_each_behavior(run):
    warn = Hooks(on_start=lambda run: run.findings.warn("shared", "All is odd."))
    folder = run(Paid([1], names="AB"), small(max_steps=100), callbacks=[warn])
    assert Page(folder / "report.html").text.count("All is odd.") == 2
