"""Side-channel traffic between the trainer and all of its players."""

from collections import deque
from collections.abc import Iterable, Mapping
from uuid import UUID

from bridge.errors import InputError
from bridge.findings import Findings
from bridge.players import Sampler, Stat
from bridge.wire import MAX_REPLY_BYTES, channels
from bridge.wire.channels import STATS_CHANNEL, EngineSettings
from bridge.wire.side_channels import IncomingMessage, SideChannel, pack, unpack

MAX_STATS = 100_000  # between two calls of `take_stats`; the oldest go first
MAX_UNKNOWN_CHANNELS = 16


class ChannelRouter:
    """Whatever is sent goes to every player, with its next reply."""

    def __init__(
        self, players: Iterable[int], engine: EngineSettings | None, given: Iterable[SideChannel]
    ) -> None:
        self._channels: dict[UUID, SideChannel] = {}
        for channel in given:
            if self._channels.setdefault(channel.channel_id, channel) is not channel:
                raise InputError(f"Two side channels have the id {channel.channel_id}.")
        self._engine = pack(channels.engine_frames(engine)) if engine else b""
        self._parameters: dict[str, float | Sampler] = {}
        self._changes: dict[int, dict[str, float | Sampler]] = {number: {} for number in players}
        self._outboxes = dict.fromkeys(self._changes, b"")
        self._stats: deque[Stat] = deque(maxlen=MAX_STATS)
        self.findings = Findings()

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        pack(channels.parameter_frames(parameters))  # a bad one fails here, and not at each reply
        for each in (self._parameters, *self._changes.values()):
            each.update(parameters)

    def take_stats(self) -> list[Stat]:
        stats = list(self._stats)
        self._stats.clear()
        return stats

    def outgoing(self, player: int, *, first: bool = False) -> bytes:
        """What `player` has yet to get. A session's `first` reply carries every lasting setting."""
        for channel in self._channels.values():
            if channel.message_queue:
                self._broadcast(pack((channel.channel_id, each) for each in channel.message_queue))
                channel.message_queue.clear()
        data = self._outboxes[player]
        parameters = self._parameters if first else self._changes[player]
        if parameters:
            own = {
                name: value.for_player(player) if isinstance(value, Sampler) else value
                for name, value in parameters.items()
            }
            data = pack(channels.parameter_frames(own)) + data
        return self._engine + data if first else data

    def sent(self, player: int) -> None:
        """Apart from `outgoing`, so that a reply that fails loses no message."""
        self._outboxes[player] = b""
        self._changes[player].clear()

    def deliver(self, player: int, data: bytes) -> None:
        for channel_id, payload in unpack(data):
            if channel_id == STATS_CHANNEL:
                if len(self._stats) == MAX_STATS:
                    what = f"Over {MAX_STATS:,} stats came at once, so the oldest are left out."
                    self.findings.warn("stats-dropped", what, "Record fewer in each step.")
                self._stats.append(channels.read_stat(payload, player))
            if channel := self._channels.get(channel_id):
                channel.on_message_received(IncomingMessage(payload))
            elif channel_id != STATS_CHANNEL and len([*self.findings]) < MAX_UNKNOWN_CHANNELS:
                what = f"The game sends on side channel {channel_id}, which nothing reads."
                self.findings.warn("unknown-channel", what, about=str(channel_id))

    def _broadcast(self, frames: bytes) -> None:
        for player, waiting in self._outboxes.items():
            if waiting and len(waiting) + len(frames) > MAX_REPLY_BYTES:
                what = f"Player {player} was away so long that it missed messages."
                self.findings.warn("missed-messages", what, about=str(player))
                waiting = b""
            self._outboxes[player] = waiting + frames
