"""The per-behavior trajectory queues: every trajectory is finalized once, and nothing stays."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from bridge.experience.agents import MAX_GROUP, AgentTable, Members, find_mates
from bridge.experience.episodes import EpisodeLog, Episodes, Tally
from bridge.experience.intake import Intake, QueueLimits
from bridge.experience.outliers import OutlierGuard
from bridge.experience.rows import RowQueue
from bridge.experience.table import Ending, Experience
from bridge.experience.teams import BehaviorState, Cleaned, Decisions, Message, Team
from bridge.findings import Finding, Findings
from bridge.players import Report
from bridge.specs import BehaviorSpec
from bridge.steps import Actions, Array, Policy, Steps
from bridge.text import format_bytes

_RECENT = 32  # exchanges; Unity's longest decision period is 20, so such an agent is likely alive


class TrajectoryQueues:
    """The only owner of per-agent state. It does no I/O: reports go in, and replies come out.

    Whoever feeds it must drain it, as a `Collector` does. Rows are numbered `origin << 40 | n`
    within their behavior, and so are episodes over all behaviors. Queues with different origins
    can therefore feed one learner.
    """

    def __init__(self, limits: QueueLimits | None = None, origin: int = 0) -> None:
        self._limits = limits or QueueLimits()
        self._origin = origin
        self._agents = AgentTable(origin << 40)
        self._behaviors: dict[str, BehaviorState] = {}
        self._queues: list[RowQueue] = []  # one for each behavior
        self._teams: dict[tuple[str, int], Team] = {}
        self._ticks = np.zeros(0, np.int64)  # messages so far, by player
        self._fresh_from = np.zeros(0, np.int64)  # see `note_new_parameters`
        self._cleaned: dict[int, tuple[Steps, Cleaned]] = {}  # by `act_early`, under `id(steps)`
        self.findings = Findings()
        self.inference_seconds = 0.0  # that policies have taken

    def assign(self, spec: BehaviorSpec, team: int, policy: Policy, intake: Intake | None) -> None:
        """Says who answers a team's decisions, and how its rows are kept: with None, not at all."""
        if spec.name not in self._behaviors:
            self._queues.append(RowQueue(spec, len(self._queues) + 1, self._origin << 40))
            self._behaviors[spec.name] = BehaviorState(self._queues[-1])
        behavior = self._behaviors[spec.name]
        new = Team(len(self._teams) + 1, team, behavior, self._agents, policy)
        state = self._teams.setdefault((spec.name, team), new)
        slots = np.flatnonzero(self._agents["team"] == state.number)
        if intake and intake.clip_outliers and not behavior.outliers:
            behavior.outliers = OutlierGuard(spec, behavior.findings, earlier=intake.ranges)
        state.guests = intake.guests if intake else ()
        memory_size = max([policy.memory_size, *(it.policy.memory_size for it in state.guests)])
        if intake is None or not intake.keeps_rows:
            intake = None
            state.cut(slots, Ending.ABANDONED)  # their rows end here; their episodes go on
        else:
            behavior.queue.pool.require("memory", np.float32, (policy.memory_size,))
        behavior.clips_outliers[team] = policy.clips_outliers
        if policy.keeps_state and not state.keeps_state:
            self._agents["state"][slots] = [{} for _ in slots]
        self._agents.require("memory", np.float32, (memory_size,))
        state.policy, state.intake = policy, intake
        state.memory_size, state.keeps_state = memory_size, policy.keeps_state

    def is_assigned(self, behavior: str, team: int) -> bool:
        return (behavior, team) in self._teams

    def observe(self, report: Report) -> list[Decisions | None]:
        """Applies a message. Gives, for each of its lists, the decisions to `answer`, if any."""
        if report.player >= len(self._ticks):
            more = 0, report.player + 1 - len(self._ticks)
            self._ticks = np.pad(self._ticks, more)
            self._fresh_from = np.pad(self._fresh_from, more)
        self._ticks[report.player] += 1
        message = Message(report.player, int(self._ticks[report.player]))
        teams = [self._teams[spec.name, team_id] for spec, team_id, _ in report.lists]
        asked = []
        for team, (_, _, steps) in zip(teams, report.lists, strict=True):
            early = self._cleaned.pop(id(steps), None)
            asked.append(team.apply(*(early[1] if early else team.behavior.clean(steps)), message))
        if message.arrived and len(self._teams) > 1:
            self._end_switched(message)
        if message.groups:
            self._name_mates(message)
        if message.tick % (self._limits.silence_limit // 16 or 1) == 0:
            self._check_silence(report.player)
        for team in teams:
            tally = team.behavior.tally
            tally.peak_live_agents = max(tally.peak_live_agents, tally.live_agents)
        return asked

    def act_early(self, reports: Sequence[Report]) -> list[Actions | None] | None:
        """Each list's answer, before it is observed: the games can then go on while we keep the
        books. None if a policy needs what the queues remember of its agents."""
        questions: list[tuple[Team, Steps] | None] = []
        for report in reports:
            for spec, team_id, steps in report.lists:
                team, done = self._teams[spec.name, team_id], np.count_nonzero(steps.done)
                if done == len(steps):
                    questions.append(None)
                    continue
                if team.remembers:
                    return None
                asking, _ = cleaned = team.behavior.clean(steps)
                self._cleaned[id(steps)] = steps, cleaned
                questions.append((team, asking[np.flatnonzero(~steps.done)] if done else asking))
        return self._act(questions)

    def answer(
        self, asked: Sequence[Decisions | None], early_answers: list[Actions | None] | None = None
    ) -> list[Actions | None]:
        """Gives and stores the answers to all that was observed since the last call."""
        answers = early_answers or self._act([each and (each.team, each.steps) for each in asked])
        for decisions, actions in zip(asked, answers, strict=True):
            if decisions and actions:
                team, _, slots, rows = decisions
                team.answer(slots, rows, actions)
                if team.intake and (most := team.intake.most_waiting):
                    queue = team.behavior.queue
                    if (queue.played if team.behavior.crowded else queue.open_transitions) > most:
                        self._cut_crowd(team.behavior, most)
        self._cleaned.clear()
        self._agents.recycle()
        if self.open_bytes > self._limits.max_open_bytes:
            self._make_room()
        return answers

    def abandon(self, player: int | None = None) -> None:
        """Finalizes every trajectory in a player, or in all of them."""
        for team, slots in self._by_team(self._agents.live(player)):
            team.end(slots, Ending.ABANDONED)
        for behavior in self._behaviors.values():
            behavior.patience.forget(player)
            if behavior.outliers and player is None:
                behavior.outliers.finish()

    def note_new_parameters(self) -> None:
        """They go out with the reply to each player's next message, so that message is stale."""
        self._fresh_from = np.where(self._ticks > 0, self._ticks + 2, 0)

    def tick(self, player: int) -> int:
        """How many messages a player has sent."""
        return int(self._ticks[player]) if player < len(self._ticks) else 0

    def running(self) -> dict[str, Episodes]:
        """Each behavior's open episodes, as they stand."""
        logs = {name: EpisodeLog(it.queue.spec) for name, it in self._behaviors.items()}
        for team, slots in self._by_team(self._agents.live()):
            logs[team.behavior.queue.spec.name].add(self._agents, slots, team.team_id, Ending.OPEN)
        return {name: log.take(self._fresh_from) for name, log in logs.items()}

    def ready(self, behavior: str) -> int:
        """How many transitions `drain` would give."""
        state = self._behaviors.get(behavior)
        return state.queue.ready_transitions if state else 0

    @property
    def ready_bytes(self) -> int:
        return sum(queue.ready_rows * queue.pool.row_bytes for queue in self._queues)

    @property
    def open_bytes(self) -> int:
        rows = sum(queue.open_bytes for queue in self._queues)
        return rows + self._agents.used * self._agents.slot_bytes

    def drain(self) -> dict[str, Experience]:
        """The finished segments of each behavior that has any."""
        queues = self._queues
        return {queue.spec.name: queue.drain(queues) for queue in queues if queue.ready_rows}

    def tallies(self) -> dict[str, Tally]:
        """The counts so far. Their episodes are filled in when they are taken."""
        return {name: behavior.tally for name, behavior in self._behaviors.items()}

    def take_tallies(self) -> dict[str, Tally]:
        tallies = self.tallies()
        for name, running in self.running().items():
            behavior = self._behaviors[name]
            behavior.tally.running = running
            behavior.tally.events = behavior.log.take(self._fresh_from)
            live = behavior.tally.live_agents
            behavior.tally = Tally(live_agents=live, peak_live_agents=live)
        return tallies

    def _act(self, questions: Sequence[tuple[Team, Steps] | None]) -> list[Actions | None]:
        """Asks each policy once, about all its decisions."""
        batches: dict[Team, dict[int, Steps]] = {}
        for at, question in enumerate(questions):
            if question:
                batches.setdefault(question[0], {})[at] = question[1]
        answers: list[Actions | None] = [None] * len(questions)
        for team, batch in batches.items():
            began = time.perf_counter()
            actions, start = team.act(Steps.concatenate([*batch.values()])), 0
            self.inference_seconds += time.perf_counter() - began
            for at, steps in batch.items():
                answers[at] = actions if len(batch) == 1 else actions[start : start + len(steps)]
                start += len(steps)
        return answers

    def _by_team(self, slots: Array) -> Iterator[tuple[Team, Array]]:
        numbers = self._agents["team"][slots]
        for team in self._teams.values():
            if len(own := slots[numbers == team.number]):
                yield team, own

    def _overdue(self, slots: Array, least: int) -> Array:
        """Each agent's silence, over what its behavior is allowed, which is at least `least`."""
        agents = self._agents
        allowed = [0, *(team.behavior.patience.exchanges for team in self._teams.values())]
        silence = self._ticks[agents["player"][slots]] - agents["tick"][slots]
        return np.asarray(silence / np.maximum(allowed, least)[agents["team"][slots]])

    def _check_silence(self, player: int) -> None:
        live, limit = self._agents.live(player), self._limits.silence_limit
        gone = live[self._overdue(live, limit) > 1]
        for team, own in self._by_team(gone):
            what = (
                f"Agents of {team.behavior.queue.spec.name!r} were silent for over {limit:,} "
                f"exchanges without ending their episodes, {len(own):,} of them at first. Such "
                "an agent's last decision is dropped, and its other steps are kept."
            )
            cure = "Call EndEpisode before an agent leaves, or raise --silence-limit."
            team.behavior.findings.add(Finding("note", "silent-agents", what, cure))
        self._end_silent(gone)

    def _end_silent(self, slots: Array) -> None:
        for team, own in self._by_team(slots):
            columns = (self._agents[name][own] for name in ("player", "agent_id", "tick"))
            team.behavior.patience.note_abandoned(*columns)
            team.end(own, Ending.ABANDONED)

    def _cut_crowd(self, behavior: BehaviorState, most: int) -> None:
        if not behavior.crowded:
            agents, name = behavior.tally.live_agents, behavior.queue.spec.name
            what = (
                f"The {agents:,} agents of {name!r} play {most:,} steps before their trajectories "
                f"reach time_horizon. So that it learns on time, they are cut after about "
                f"{most // max(agents, 1) + 1:,} steps each."
            )
            cure = "For longer ones, raise buffer_size or use fewer agents."
            behavior.findings.add(Finding("note", "short-trajectories", what, cure))
        behavior.crowded, behavior.queue.played = True, 0
        for team, slots in self._by_team(np.flatnonzero(self._agents["transitions"] > 0)):
            if team.behavior is behavior:
                team.cut(slots)

    def _end_switched(self, message: Message) -> None:
        """An id that turned up in one team has left any other in which it is still open.

        Lists have no order among themselves, so this waits until all of them are applied. Should
        an id have begun episodes in two teams at once, the later list wins.
        """
        index, opened = self._agents.index, self._agents["began"]
        for team, ids in reversed(message.arrived):
            here = index[team.number, message.player]
            for other in self._teams.values():
                if other is team:
                    continue
                there = index[other.number, message.player]
                left = [
                    there[agent_id]
                    for agent_id in ids
                    if agent_id in there
                    and (agent_id in here or opened[there[agent_id]] < message.tick)
                ]
                if left:
                    other.end(np.array(left), Ending.SWITCHED)

    def _name_mates(self, message: Message) -> None:
        live = self._by_team(self._agents.in_groups(message.player, message.groups, message.tick))
        parts = [team.members(slots, message.tick, done=False) for team, slots in live]
        parts = [part for part in parts + message.departed if len(part.name)]
        if not parts:
            return
        members = Members(*(np.concatenate(column) for column in zip(*parts, strict=True)))
        names, mates = find_mates(members, message.tick)
        if mates.shape[1] == MAX_GROUP:
            what = (
                f"A critic sees at most {MAX_GROUP} of a group's agents: those that reported last."
            )
            self.findings.add(Finding("note", "large-group", what, "To see all, split the group."))
        for queue in self._queues:
            if (own := names >> 32 == queue.index).any():
                queue.name_mates(names[own] & 0xFFFFFFFF, mates[own])
            queue.hold(mates[mates >> 32 == queue.index] & 0xFFFFFFFF)

    def _make_room(self) -> None:
        """Those silent the longest for their behavior go first. Agents that seem alive only have
        their segments cut short, and are abandoned last of all."""
        limit = self._limits.max_open_bytes
        self.findings.warn(
            "queues-full",
            f"{self._agents.used} open trajectories hold more than {format_bytes(limit)}. From now "
            "on those silent the longest are abandoned, and the others cut short.",
            "If those agents are alive, raise env_settings.max_open_bytes or lower time_horizon.",
        )
        target = limit * 3 // 4  # so that this is seldom needed
        self._abandon_silent(1, target)
        if self.open_bytes > target:
            for team, slots in self._by_team(np.flatnonzero(self._agents["transitions"] > 0)):
                team.cut(slots)
            self._abandon_silent(0, target)

    def _abandon_silent(self, longer_than: int, target: int) -> None:
        """`longer_than` counts the silences that are usual for each agent's behavior."""
        agents = self._agents
        slots = agents.live()
        overdue = self._overdue(slots, _RECENT)
        slots = slots[np.argsort(-overdue, kind="stable")[: np.sum(overdue > longer_than)]]
        row_bytes = np.array([0, *(t.behavior.queue.pool.row_bytes for t in self._teams.values())])
        rows = agents["transitions"][slots] + (agents["last_row"][slots] >= 0)
        sizes = agents.slot_bytes + rows * row_bytes[agents["team"][slots]]
        self._end_silent(slots[np.cumsum(sizes) - sizes < self.open_bytes - target])
        agents.recycle()
