"""Joining harvests."""

from collections.abc import Sequence

import numpy as np

from bridge import Experience, Harvest
from bridge.experience.episodes import Tally, join


def merge(parts: Sequence[Harvest]) -> Harvest:
    """One harvest for several in a row. Live agents are counted as the last one has them."""
    whole = Harvest(early=all(part.early for part in parts))
    tables: dict[str, list[Experience]] = {}
    for part in parts:
        for name, table in part.experience.items():
            tables.setdefault(name, []).append(table)
        for name, tally in part.tallies.items():
            _add(whole.tallies.setdefault(name, Tally()), tally)
        whole.stats += part.stats
        whole.stat_ticks += part.stat_ticks
        whole.breaks += part.breaks
        whole.arrivals += [each for each in part.arrivals if each not in whole.arrivals]
    whole.experience = {name: _join(each) for name, each in tables.items()}
    for name, tally in whole.tallies.items():
        tally.events = join([part.tallies[name].events for part in parts if name in part.tallies])
    return whole


def _add(total: Tally, tally: Tally) -> None:
    total.decisions += tally.decisions
    total.team_decisions.update(tally.team_decisions)
    total.reward_sum += tally.reward_sum
    total.endings.update(tally.endings)
    total.dropped += tally.dropped
    total.left_out.update(tally.left_out)
    total.clipped += tally.clipped
    total.ranges = tally.ranges or total.ranges
    total.live_agents, total.running = tally.live_agents, tally.running
    total.peak_live_agents = max(total.peak_live_agents, tally.peak_live_agents)


def _join(tables: list[Experience]) -> Experience:
    # A queue has no extras until it has kept an answer, and its first rows may all be endings.
    extras = {name: column for table in tables for name, column in table.extras.items()}
    width = max(table.memory.shape[1] for table in tables)  # a probe's policy may have none
    for table in tables:
        if missing := width - table.memory.shape[1]:
            table.memory = np.pad(table.memory, [(0, 0), (0, missing)])
        for name in extras.keys() - table.extras.keys():
            table.extras[name] = np.zeros((len(table), *extras[name].shape[1:]), extras[name].dtype)
    return Experience.concatenate(tables)
