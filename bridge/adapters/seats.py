"""Agents that come, go and end at any time, seen as a fixed number of rows."""

import numpy as np

from bridge import Array, BehaviorSpec, Ending, Steps
from bridge.experience.episodes import Episode
from bridge.reward_parts import without_parts


class Seats:
    """A row for each of `count` agents of one behavior and team.

    An episode takes a seat with its first decision. Its rewards and its ending wait there until
    `collect` takes them. With `refill` a seat then serves its agent's next episode, or a newcomer;
    without, it stays empty until `clear`. An episode that begins without a seat never gets one.
    """

    def __init__(self, spec: BehaviorSpec, count: int, *, refill: bool) -> None:
        self.spec = spec
        self.count = count
        self._refill = refill
        self.clear()

    def clear(self) -> None:
        count, sensors = self.count, self.spec.sensors
        self.observations = [np.zeros((count, *each.shape), each.dtype) for each in sensors]
        self.final_observations = [each.copy() for each in self.observations]
        self.action_mask = np.ones((count, self.spec.mask_size), bool)
        self.decision = np.full(count, -1)  # which of the list's waiting decisions is this seat's
        self.playing = np.zeros(count, bool)  # whether its episode is running
        self.turned_away = False  # whether an agent has found no seat
        self._episodes: dict[int, Episode] = {}  # by seat, as its latest episode stands
        self._seat_of: dict[int, int] = {}  # by the id of each episode that is running
        self._reward = np.zeros(count)
        self._group_reward = np.zeros(count)
        self._ending = np.full(count, Ending.OPEN)

    @property
    def deciding(self) -> Array:
        return self.decision >= 0

    @property
    def ended(self) -> Array:
        """The seats with an ending that hasn't been collected."""
        return self._ending > Ending.OPEN

    def take(self, steps: Steps | None, events: list[Episode], running: list[Episode]) -> None:
        """Applies one message: this team's list if it has one, and what the queues made of it."""
        for episode in events:
            if episode.ending != Ending.OPEN and episode.id in self._seat_of:
                self._end(episode, steps)
        started = {each.id for each in events if each.ending == Ending.OPEN}
        self._seat([each for each in running if each.id in started])
        for episode in running:
            if episode.id in self._seat_of:
                self._pay(self._seat_of[episode.id], episode)
        self.decision[:] = -1
        if steps is not None:
            self._show_decisions(steps)

    def collect(self, seats: Array) -> tuple[Array, Array, Array, Array]:
        """Takes what waits in `seats`, a mask: reward, group reward, terminated and truncated.

        Each is [count], and zero for the other seats. The first includes the second.
        """
        own, group = np.where(seats, [self._reward, self._group_reward], 0.0)
        ended, terminal = self.ended & seats, self._ending == Ending.TERMINAL
        self._reward[seats] = self._group_reward[seats] = 0
        self._ending[seats] = Ending.OPEN
        return own + group, group, ended & terminal, ended & ~terminal

    def _seat(self, starts: list[Episode]) -> None:
        """Agents that had a seat go first, or a newcomer could take it between two episodes."""
        if not starts:
            return
        last_seat = {each.agent_id: seat for seat, each in self._episodes.items()}
        for episode in sorted(starts, key=lambda each: (each.agent_id not in last_seat, each.id)):
            if episode.agent_id in last_seat:
                free = [last_seat[episode.agent_id]]
            else:
                free = np.flatnonzero(~self.playing).tolist()
                self.turned_away |= not free
            if not self._refill:
                free = [seat for seat in free if seat not in self._episodes]
            if free:
                self._seat_of[episode.id], self.playing[free[0]] = free[0], True
                self._episodes[free[0]] = episode._replace(reward=0.0, group_reward=0.0)

    def _pay(self, seat: int, episode: Episode) -> None:
        before, self._episodes[seat] = self._episodes[seat], episode
        self._reward[seat] += episode.reward - before.reward
        self._group_reward[seat] += episode.group_reward - before.group_reward

    def _end(self, episode: Episode, steps: Steps | None) -> None:
        """An agent that switched or fell silent sent no done, so its last observation is final."""
        seat = self._seat_of.pop(episode.id)
        self.playing[seat] = False
        self._pay(seat, episode)
        sensors, row = self.observations, seat
        if steps is not None and episode.ending in (Ending.TERMINAL, Ending.INTERRUPTED):
            sensors = without_parts(self.spec, steps.observations)
            row = int(np.argmax(steps.done & (steps.agent_id == episode.agent_id)))
        for final, sensor in zip(self.final_observations, sensors, strict=True):
            final[seat] = sensor[row]
        self._ending[seat] = episode.ending

    def _show_decisions(self, steps: Steps) -> None:
        asking = np.flatnonzero(~steps.done)
        latest = {agent_id: n for n, agent_id in enumerate(steps.agent_id[asking].tolist())}
        for seat, episode in self._episodes.items():
            self.decision[seat] = latest.get(episode.agent_id, -1)
        asked = self.deciding
        entries = asking[self.decision[asked]]
        sensors = without_parts(self.spec, steps.observations)
        for ours, theirs in zip(self.observations, sensors, strict=True):
            ours[asked] = theirs[entries]
        self.action_mask[asked] = steps.action_mask[entries]
        self.decision[~self.playing] = -1  # it ended before anybody could answer
