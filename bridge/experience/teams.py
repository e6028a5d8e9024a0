"""The life of an agent under one behavior and team: first decision, further ones, an ending.

This runs at every exchange, on a few rows. There `count_nonzero` and `nonzero` take a fraction of
the time of `any`, `min` and `flatnonzero`.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from bridge.errors import PolicyError
from bridge.experience.agents import AgentTable, Members, Patience
from bridge.experience.episodes import EpisodeLog, Tally
from bridge.experience.intake import Guest, Intake, act_with, draw
from bridge.experience.nan_guard import QUARANTINE, NanGuard
from bridge.experience.outliers import OutlierGuard
from bridge.experience.rows import DROPPED, RowQueue
from bridge.experience.table import Ending
from bridge.findings import Findings
from bridge.reward_parts import follow_clipping, take_parts
from bridge.steps import Actions, Array, Policy, Steps, checked_actions

Cleaned: TypeAlias = tuple[Steps, Array | None]  # and which rows weren't finite, if any


class BehaviorState:
    """What a behavior's teams share."""

    def __init__(self, queue: RowQueue) -> None:
        self.queue, self.tally, self.log = queue, Tally(), EpisodeLog(queue.spec)
        self.findings = Findings(queue.spec.name)
        self.nan_guard = NanGuard(queue.spec, self.findings)
        self.patience = Patience(queue.spec.name, self.findings)
        self.outliers: OutlierGuard | None = None
        self.clips_outliers: dict[int, bool] = {}  # by team, whether its policy does so itself
        self.crowded = False  # see `Intake.most_waiting`

    def clean(self, steps: Steps) -> Cleaned:
        """A list as policies and learners may see it. Call it once for each."""
        if self.queue.spec.reward_parts:
            steps = take_parts(self.queue.spec, steps)
        if self.outliers and self.outliers.passes(steps):
            return steps, None
        will_clip = bool(self.outliers) or all(self.clips_outliers.values())
        steps, bad = self.nan_guard.clean(steps, will_clip)
        if self.outliers:
            tame, clipped = self.outliers.clip(steps)
            steps = follow_clipping(steps, tame)
            self.tally.clipped += clipped
            self.tally.ranges = self.outliers.usual_ranges()
        return steps, bad


@dataclass
class Message:
    """One player's message while it is being applied, and what its lists leave for the end."""

    player: int
    tick: int
    arrived: "list[tuple[Team, list[int]]]" = field(default_factory=list)  # ids with no episode
    groups: set[int] = field(default_factory=set)  # those in which somebody got a row
    departed: list[Members] = field(default_factory=list)  # done rows of group members


class Decisions(NamedTuple):
    """The entries of a list that wait for an action, and where their answers go."""

    team: "Team"
    steps: Steps
    slots: Array
    rows: Array  # -1 where no row is kept


@dataclass(eq=False)
class Team:
    """One team of one behavior. Its agents share a policy, and their rows are kept or not."""

    number: int
    team_id: int
    behavior: BehaviorState
    agents: AgentTable
    policy: Policy
    intake: Intake | None = None
    guests: tuple[Guest, ...] = ()
    memory_size: int = 0  # the most that its policy or a guest needs
    keeps_state: bool = False
    version: int = 0  # of its policy, as that last began to act

    @property
    def remembers(self) -> bool:
        """Whether its policy gets the columns that the queues keep."""
        return self.memory_size > 0 or self.keeps_state or bool(self.guests)

    def apply(self, steps: Steps, bad: Array | None, message: Message) -> Decisions | None:
        """Applies one cleaned list, in order."""
        self.behavior.tally.reward_sum += sum(steps.reward.tolist())
        ids, done = steps.agent_id.tolist(), steps.done.tolist()
        if len(set(ids)) == len(ids) and len(set(done)) == 1:
            if done[0]:
                self._finish(steps, bad, message)
                return None
            slots, rows = self._decide(steps, bad, message)
        else:
            slots, rows = np.empty((2, len(ids)), np.int64)
            for at in waves(ids, done):
                wave = steps[at], None if bad is None else bad[at], message
                if done[at[0]]:
                    self._finish(*wave)
                else:
                    slots[at], rows[at] = self._decide(*wave)
            if all(done):
                return None
            (asking,) = (~steps.done).nonzero()
            steps, slots, rows = steps[asking], slots[asking], rows[asking]

        agents = self.agents
        self.behavior.tally.decisions += len(slots)
        self.behavior.tally.team_decisions[self.team_id] += len(slots)
        if not self.remembers:
            return Decisions(self, steps, slots, rows)
        asked = replace(
            steps,
            step=agents["length"][slots] - 1,
            memory=agents["memory"][slots, : self.memory_size] if self.memory_size else None,
            state=agents["state"][slots] if self.keeps_state else None,
            guest=agents["guest"][slots] if self.guests else None,
        )
        return Decisions(self, asked, slots, rows)

    def act(self, steps: Steps) -> Actions:
        """Holds its policy to N finite actions for N decisions."""
        self.version, spec = self.policy.version, self.behavior.queue.spec
        if self.guests:
            actions = act_with(self.guests, self.policy, steps, spec)
        else:
            actions = self.policy.act(steps)
        for kind, given, width in (
            ("continuous", actions.continuous, spec.continuous_size),
            ("discrete", actions.discrete, len(spec.discrete_branches)),
        ):
            if given is not None:
                checked_actions(given, len(steps), width, kind, spec.name)
        if actions.continuous is not None and np.count_nonzero(~np.isfinite(actions.continuous)):
            row = np.argmin(np.isfinite(actions.continuous).all(axis=1))
            raise PolicyError(
                f"The policy of {spec.name!r} gave {actions.continuous[row]} to agent "
                f"{steps.agent_id[row]} of player {steps.player[row]}. Huge observations or too "
                "high a learning rate can cause that."
            )
        return actions

    def answer(self, slots: Array, rows: Array, actions: Actions) -> None:
        if self.memory_size and actions.memory is not None:
            self.agents["memory"][slots, : self.memory_size] = actions.memory
        if self.intake:
            if np.count_nonzero(rows < 0):
                slots, rows, actions = slots[rows >= 0], rows[rows >= 0], actions[rows >= 0]
            version: Array | int = self.version
            for number, policy, _ in self.guests:
                version = np.where(self.agents["guest"][slots] == number, policy.version, version)
            self.behavior.queue.answer(rows, actions, version)

    def end(self, slots: Array, ending: Ending) -> None:
        """Finalizes trajectories. This is the only way out of the agent table."""
        self.behavior.log.add(self.agents, slots, self.team_id, ending)
        self.cut(slots, ending)
        self.agents.close(self.number, slots)
        self.behavior.tally.endings[ending] += len(slots)
        self.behavior.tally.live_agents -= len(slots)

    def cut(self, slots: Array, ending: Ending = Ending.OPEN) -> None:
        """Hands the agents' open segments to the queue. Unless `OPEN`, their chains stop there."""
        agents = self.agents
        tails = agents["last_row"][slots]
        if np.count_nonzero(kept := tails >= 0):
            self.behavior.queue.close(tails[kept], agents["transitions"][slots[kept]], ending)
            if ending in (Ending.SWITCHED, Ending.ABANDONED):
                self.behavior.tally.left_out["unanswered"] += int(kept.sum())
        agents["transitions"][slots] = 0
        if ending != Ending.OPEN:
            agents["last_row"][slots] = -1

    def _decide(self, steps: Steps, bad: Array | None, message: Message) -> tuple[Array, Array]:
        """Applies decisions by different agents. Returns their slots and rows."""
        agents = self.agents
        found = agents.find(self.number, message.player, steps.agent_id.tolist())
        slots, begun = np.array(found), None
        if -1 in found:
            new = slots < 0
            slots[new] = begun = self._open(steps, new, message)
        rows = self._record(steps, slots, bad, message, Ending.OPEN)
        agents["length"][slots] += 1
        if begun is not None:
            self.behavior.log.add(agents, begun, self.team_id, Ending.OPEN)
        if self.intake and self.intake.horizon:
            full = slots[agents["transitions"][slots] >= self.intake.horizon]
            if len(full):
                self.cut(full)
        return slots, rows

    def _open(self, steps: Steps, new: Array, message: Message) -> Array:
        agents, ids = self.agents, steps.agent_id[new]
        slots = agents.open(self.number, message.player, ids, message.tick)
        # A first decision's rewards follow no action of this episode: they are to cancel out.
        agents["reward"][slots] = -steps.reward[new]
        agents["group_reward"][slots] = -steps.group_reward[new]
        if (parts := steps.reward_parts) is not None:
            width = parts.shape[1]
            agents.require("reward_parts", np.float64, (width,))[slots, :width] = -parts[new]
        agents["group_id"][slots] = steps.group_id[new]
        if self.keeps_state:
            agents["state"][slots] = [{} for _ in slots]
        if self.guests:
            self._seat_guests(slots, message.player)
        self.behavior.tally.live_agents += len(slots)
        self._arrive(ids.tolist(), message)
        return slots

    def _seat_guests(self, slots: Array, player: int) -> None:
        """A group plays one policy: that of its member whose episode began first."""
        agents = self.agents
        agents["guest"][slots] = draw(self.guests, agents["id"][slots])
        for group_id in set(agents["group_id"][slots].tolist()) - {0}:
            members = np.flatnonzero(
                (agents["group_id"] == group_id)
                & (agents["player"] == player)
                & (agents["team"] == self.number)
            )
            agents["guest"][members] = agents["guest"][members[agents["id"][members].argmin()]]

    def _arrive(self, ids: list[int], message: Message) -> None:
        message.arrived.append((self, ids))
        self.behavior.patience.note_arrived(message.player, ids, message.tick)

    def _finish(self, steps: Steps, bad: Array | None, message: Message) -> None:
        """Applies done entries of different agents."""
        agents, tally = self.agents, self.behavior.tally
        found = agents.find(self.number, message.player, steps.agent_id.tolist())
        slots = np.array(found)
        if -1 in found:
            known = slots >= 0
            tally.endings[Ending.ZERO_STEP] += found.count(-1)
            self._arrive(steps.agent_id[~known].tolist(), message)
            if not known.any():
                return
            steps, slots, bad = steps[known], slots[known], None if bad is None else bad[known]

        endings = np.where(steps.interrupted, int(Ending.INTERRUPTED), int(Ending.TERMINAL))
        self._record(steps, slots, bad, message, endings)
        if self.intake and self.intake.mates:
            message.departed.append(self.members(slots, message.tick, done=True))
        agents["last_reward"][slots] = steps.reward + steps.group_reward
        self.behavior.nan_guard.note_clean(int(np.count_nonzero(~agents["spoiled"][slots])))
        for ending in sorted(set(endings.tolist())):
            self.end(slots[endings == ending], Ending(ending))

    def _record(
        self, steps: Steps, slots: Array, bad: Array | None, message: Message, ending: Array | int
    ) -> Array:
        """Adds to the agents' returns and chains. Returns the new rows, or -1."""
        agents = self.agents
        agents["reward"][slots] += steps.reward
        agents["group_reward"][slots] += steps.group_reward
        if (parts := steps.reward_parts) is not None:
            agents["reward_parts"][slots, : parts.shape[1]] += parts
        agents["tick"][slots] = message.tick
        if bad is not None:
            self._spoil(slots[bad])
        left = agents["quarantine"][slots]
        if wasted := np.count_nonzero(left):
            agents["quarantine"][slots] -= left > 0
            recovered = int(np.count_nonzero(left == 1))
            self.behavior.nan_guard.note_recovered(recovered, self.behavior.tally.live_agents)
        if self.intake and not wasted:
            return self._append(steps, slots, message, ending)
        if not steps.done[0]:  # a wave is all decisions or all dones
            reason, count = ("not_finite", wasted) if self.intake else ("only_played", len(slots))
            self.behavior.tally.left_out[reason] += int(count)
        rows = np.full(len(slots), -1)
        if self.intake and wasted < len(slots):
            kept, ending = left == 0, np.broadcast_to(ending, len(slots))
            rows[kept] = self._append(steps[kept], slots[kept], message, ending[kept])
        return rows

    def _append(self, steps: Steps, slots: Array, message: Message, ending: Array | int) -> Array:
        agents, queue = self.agents, self.behavior.queue
        if self.intake and (groups := self.intake.groups) != "scene":
            ids = steps.agent_id
            group_id = np.ones_like(ids) if groups == "player" else ids // groups + 1
            steps = replace(steps, group_id=group_id)
        previous, step = agents["last_row"][slots], agents["length"][slots]
        rows = queue.append(
            steps, previous=previous, step=step, ending=ending, tick=message.tick, team=self.team_id
        )
        linked = previous >= 0
        transitions = int(np.count_nonzero(linked))
        queue.open_transitions += transitions
        queue.played += transitions
        if transitions < len(slots):
            agents["episode"][slots[~linked]] = queue.pool["serial"][rows[~linked]]
        queue.pool["episode"][rows] = agents["episode"][slots]
        if size := self.policy.memory_size:
            queue.pool["memory"][rows, :size] = agents["memory"][slots, :size]
        if self.intake and self.intake.mates:
            agents.regroup(slots, steps.group_id)
            message.groups.update(steps.group_id.tolist())
        agents["last_row"][slots] = rows
        agents["transitions"][slots] += linked
        return rows

    def _spoil(self, slots: Array) -> None:
        """Drops what isn't drained of these episodes, and what is still to come. An episode may
        never end, so that lasts only until its numbers have long been finite."""
        agents, nan_guard, tally = self.agents, self.behavior.nan_guard, self.behavior.tally
        left = agents["quarantine"][slots]
        kept = slots[agents["last_row"][slots] >= 0]
        if len(kept):
            self.behavior.queue.close(
                agents["last_row"][kept], agents["transitions"][kept], DROPPED
            )
            tally.left_out["not_finite"] += int(agents["transitions"][kept].sum()) + len(kept)
        tally.dropped += int(np.count_nonzero(~agents["spoiled"][slots]))
        agents["spoiled"][slots] = True
        agents["quarantine"][slots] = QUARANTINE + 1
        agents["last_row"][slots] = -1
        agents["transitions"][slots] = 0
        wasted = int((QUARANTINE + 1 - left[left > 0]).sum())  # decisions since their last fault
        nan_guard.note_spoiled(not left.all(), wasted / tally.live_agents)

    def members(self, slots: Array, tick: int, *, done: bool) -> Members:
        """The latest rows of those of these agents that are in a group."""
        agents = self.agents
        slots = slots[(agents["mates_group"][slots] != 0) & (agents["last_row"][slots] >= 0)]
        return Members(
            name=self.behavior.queue.index << 32 | agents["last_row"][slots],
            group_id=agents["mates_group"][slots],
            agent_id=agents["agent_id"][slots],
            seen=agents["tick"][slots],
            done=np.full(len(slots), done),
            first=(agents["began"][slots] == tick) & (not done),
            sees_departed=np.full(len(slots), bool(self.intake and self.intake.departed)),
        )


def waves(ids: list[int], done: list[bool]) -> list[Array]:
    """Splits a list into waves, dones and decisions in turn, that keep each id's order."""
    latest: dict[int, int] = {}
    numbers = []
    for agent_id, is_done in zip(ids, done, strict=True):
        wave = latest.get(agent_id, -1) + 1
        wave += wave % 2 == is_done  # even waves are dones
        latest[agent_id] = wave
        numbers.append(wave)
    column = np.array(numbers)
    return [(column == wave).nonzero()[0] for wave in sorted(set(numbers))]
