"""Agents that come, go and end at any time, seen as a fixed number of rows."""

import numpy as np

from bridge.specs import BehaviorSpec
from bridge.steps import Array, Steps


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
        self.playing = np.zeros(count, bool)
        self.decision = np.full(count, -1)  # which of the list's waiting decisions is this seat's
        self.turned_away = False  # whether an agent has found no seat
        self._agent_id = np.zeros(count, np.int64)
        self._seat_of: dict[int, int] = {}
        self._standing: set[int] = set()  # agents in the midst of an episode without a seat
        self._used = np.zeros(count, bool)
        self._rewards = np.zeros((2, count))  # the agent's own, and its group's
        self._terminated = np.zeros(count, bool)
        self._truncated = np.zeros(count, bool)

    @property
    def deciding(self) -> Array:
        return self.decision >= 0

    @property
    def ended(self) -> Array:
        """The seats with an ending that hasn't been collected."""
        ended: Array = self._terminated | self._truncated
        return ended

    def take(self, steps: Steps) -> None:
        """Applies one message's list. Entries go one by one, since an id may come in it twice."""
        ids = steps.agent_id.tolist()
        decision = np.cumsum(~steps.done) - 1
        began = set()
        # Those who have a seat go first, or a newcomer could take it between two episodes.
        for entry in sorted(range(len(ids)), key=lambda entry: ids[entry] not in self._seat_of):
            seat = self._seat_of.get(ids[entry])
            if seat is not None and self.playing[seat] and seat not in began:
                self._rewards[:, seat] += steps.reward[entry], steps.group_reward[entry]
            if steps.done[entry]:
                self._standing.discard(ids[entry])
                if seat in began:  # over before anybody could act in it
                    self.playing[seat], self.decision[seat] = False, -1
                elif seat is not None and self.playing[seat]:
                    observation = [sensor[entry] for sensor in steps.observations]
                    self._end(seat, observation, steps.interrupted[entry])
                continue
            if seat is None or not self.playing[seat]:
                if ids[entry] in self._standing or (seat := self._begin(ids[entry])) is None:
                    self._standing.add(ids[entry])
                    continue
                began.add(seat)
            for ours, theirs in zip(self.observations, steps.observations, strict=True):
                ours[seat] = theirs[entry]
            self.action_mask[seat] = steps.action_mask[entry]
            self.decision[seat] = decision[entry]

    def release(self, agent_ids: Array) -> None:
        """Truncates the episodes of agents that have gone on under another behavior."""
        self._standing.difference_update(agent_ids.tolist())
        gone = self.playing & ~self.deciding & np.isin(self._agent_id, agent_ids)
        for seat in np.flatnonzero(gone).tolist():
            self._end(seat, [sensor[seat] for sensor in self.observations], interrupted=True)

    def collect(self, seats: Array) -> tuple[Array, Array, Array, Array]:
        """Takes what waits in `seats`, a mask: reward, group reward, terminated and truncated.

        Each is [count], and zero for the other seats. The first includes the second.
        """
        own, group = np.where(seats, self._rewards, 0.0)
        terminated, truncated = self._terminated & seats, self._truncated & seats
        self._rewards[:, seats] = 0
        self._terminated[seats] = self._truncated[seats] = False
        return own + group, group, terminated, truncated

    def _begin(self, agent_id: int) -> int | None:
        seat = self._seat_of.get(agent_id)
        if seat is None:
            free = np.flatnonzero(~self.playing if self._refill else ~self._used)
            if not len(free):
                self.turned_away |= bool(self.playing.all())
                return None
            seat = int(free[0])
            if self._used[seat]:
                del self._seat_of[int(self._agent_id[seat])]
            self._seat_of[agent_id], self._agent_id[seat] = seat, agent_id
        elif not self._refill:
            return None
        self.playing[seat] = self._used[seat] = True
        return seat

    def _end(self, seat: int, observation: list[Array], interrupted: bool) -> None:
        for sensor, value in zip(self.final_observations, observation, strict=True):
            sensor[seat] = value
        self._terminated[seat], self._truncated[seat] = not interrupted, interrupted
        self.playing[seat], self.decision[seat] = False, -1
