"""The failures of a pool that callers may want to tell apart."""

from bridge.errors import PlayerError


class PlayerTimeoutError(PlayerError):
    """A player didn't connect, ask for a decision or step in time."""


class PortInUseError(PlayerError):
    """Another program listens on the port that we were given."""
