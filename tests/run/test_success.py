"""`--success`: which episode gets which value, and what a run makes of them."""

import numpy as np
import pytest

from bridge import Ending, Findings, Harvest
from bridge.experience.episodes import NO_EPISODES
from bridge.players import Aggregation, Stat
from tests.pages import Page
from tests.run.helpers import Paid
from tests.training import small
from trainers.run.success import SuccessStat


@pytest.mark.parametrize(
    ("aggregation", "sent", "marked"),
    [
        (Aggregation.AVERAGE, [(1, 1), (1, 0), (5, 1)], [1, 0, 1]),  # one as each ends
        (Aggregation.AVERAGE, [(0, 0), (1, 1), (1, 0.5), (6, 9)], [0.5, 0.5, 0.5]),  # at any time
        (Aggregation.SUM, [(1, 1)], [0.5, 0.5, 0]),  # only for a success
    ],
)
def test_values_go_to_the_next_episodes_to_end(aggregation, sent, marked):
    events = np.zeros(3, NO_EPISODES.dtype).view(np.recarray)
    events.ending, events.tick = Ending.TERMINAL, [1, 1, 5]
    sent = [(tick, Stat("Goal", value, aggregation, 0)) for tick, value in sent]
    sent += [(1, Stat("Goal", 7, aggregation, player=1)), (1, Stat("Other", 7, aggregation, 0))]
    ticks, stats = zip(*sent, strict=True)
    SuccessStat("Goal", Findings()).mark(events, Harvest(stats=stats, stat_ticks=ticks))
    assert events.success.tolist() == marked


class Failing(Paid):
    """Half succeed in the first thousand steps, and a tenth from then on."""

    def step(self, actions, engine):
        for agent in range(10):
            engine.record("Goal", float(agent < (5 if self.steps < 1000 else 1)))
        return super().step(actions, engine)


def kinds(result):
    return {each["kind"]: each["message"] for each in result.behaviors["Paid"]["health"]}


def test_the_console_and_the_report_lead_with_success_which_a_resume_keeps(run, caplog):
    config = small(hyperparameters={"num_epoch": 1}, max_steps=2000)
    run(config, Failing([1, 5], shown=True), success="Goal")
    result = run(None, Failing([5], step=2000, shown=True), resume=True, max_steps=3000)
    assert "step 3,000 | Goal 0.1 (" in caplog.text
    assert "rose from 1 to 5, but Goal didn't clearly: 0.5" in kinds(result)["reward-mismatch"]
    page = Page(result.folder / "report.html")
    assert "Goal 0.1 (" in page.text and next(iter(page.charts)) == "Success"


def test_a_misspelt_stat_is_said_with_the_names_that_the_game_sends(run):
    found = kinds(run(small(max_steps=100), Failing([1]), success="Gaol"))
    assert "It has sent 'Goal'" in found["no-success-stat"]
