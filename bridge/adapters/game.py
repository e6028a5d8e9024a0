"""One player, stepped by its caller one message at a time."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bridge.errors import InputError, PlayerError
from bridge.link.pool import PlayerPool
from bridge.link.settings import PlayerSettings
from bridge.players import AgentList, Break, Sampler
from bridge.specs import BehaviorSpec
from bridge.steps import Actions
from bridge.wire.channels import PARAMETERS_CHANNEL, read_parameter
from bridge.wire.side_channels import SideChannel

logger = logging.getLogger(__name__)


class GameStoppedError(PlayerError):
    """The game quit, or the editor left Play mode."""


class Game:
    """`lists` is the latest message, and `specs` all that was ever seen, by `Name?team=N`."""

    def __init__(self, settings: PlayerSettings, side_channels: Sequence[SideChannel]) -> None:
        if settings.num_envs != 1:
            raise InputError("An adapter runs one game. Make several adapters for more.")
        # A silent restart would break the caller's episodes behind its back.
        self.settings = replace(settings, max_lifetime_restarts=0)
        self.lists: dict[str, AgentList] = {}
        self.specs: dict[str, BehaviorSpec] = {}
        self._channels = side_channels
        self._parameters: dict[str, float | Sampler] = {}
        self._first_messages = [
            (channel, list(channel.message_queue))
            for channel in side_channels
            if channel.channel_id != PARAMETERS_CHANNEL
        ]
        self._pool = PlayerPool(self.settings, side_channels)
        self._in_session = self._closed = False

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self._take_parameters()
        self._pool.set_parameters(parameters)
        self._parameters.update(parameters)

    def reset(self, seed: int | None = None) -> None:
        """A seed only travels in the handshake, so giving one launches the game anew."""
        self._require_open()
        if seed is not None and self.settings.env is not None:
            self._relaunch(seed)
        elif seed is not None:
            logger.warning("The editor keeps its seed until Play ends. Pass seed= when connecting.")
        if self._in_session:  # a new one begins with a reset anyway
            if not self.lists:  # Ctrl-C came in mid-step
                self.step({})
            self._pool.reset()
        self.step({})

    def step(self, actions: Mapping[str, Actions]) -> None:
        """Answers `lists`, with a row for each entry that isn't done, and waits for the next."""
        self._require_open()
        self._take_parameters()
        if lists := self.lists:
            asked = (None if lists[key].steps.done.all() else actions.get(key) for key in lists)
            self._pool.reply(self.settings.first_player, list(asked))
            self.lists = {}
        announced = None  # a person may have to press Play, and silence would look like a hang
        while not self.lists:
            events = self._pool.poll(1.0)
            needs_play = not (events or self.settings.env or self._in_session)
            if needs_play and self._pool.waiting_for not in (None, announced):
                logger.warning("Waiting for %s.", announced := self._pool.waiting_for)
            for event in events:
                self._in_session = not isinstance(event, Break) or event.cause == "reset"
                if not isinstance(event, Break):
                    self.lists = {f"{e.spec.name}?team={e.team}": e for e in event.lists}
                    self.specs.update((key, each.spec) for key, each in self.lists.items())
            if any(isinstance(each, Break) and each.cause != "reset" for each in events):
                raise GameStoppedError("The game has quit, or the editor has left Play mode.")

    def close(self) -> None:
        self._closed = True
        self.lists = {}
        self._pool.close()

    def _require_open(self) -> None:
        if self._closed:
            raise PlayerError("The game has been closed. Make a new environment.")

    def _take_parameters(self) -> None:
        """Makes the parameters that wait in a channel the pool's, so that they outlast a launch."""
        for channel in self._channels:
            if channel.channel_id == PARAMETERS_CHANNEL and channel.message_queue:
                parameters = dict(map(read_parameter, channel.message_queue))
                channel.message_queue.clear()
                self.set_parameters(parameters)

    def _relaunch(self, seed: int) -> None:
        """The new game gets every parameter, and the messages that the first one began with."""
        self._pool.close()
        self.lists, self._in_session = {}, False
        self.settings = replace(self.settings, seed=seed)
        for channel, messages in self._first_messages:
            channel.message_queue[:0] = messages
        self._pool = PlayerPool(self.settings, self._channels)
        self._pool.set_parameters(self._parameters)
