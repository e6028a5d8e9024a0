"""The exceptions that a script for mlagents-envs catches, under the same names."""

from collections.abc import Iterator
from contextlib import contextmanager

from bridge import PlaybridgeError, PolicyError, ProtocolError
from bridge.adapters.game import GameStoppedError
from bridge.errors import PlayerTimeoutError, PortInUseError


class UnityException(PlaybridgeError):
    """Any failure of a `UnityEnvironment`."""


class UnityEnvironmentException(UnityException):
    """The game can't be started, has crashed, or has been closed."""


class UnityCommunicationException(UnityException):
    """The game sent something that the protocol doesn't allow."""


# Stock tells these two apart from other faults in a message, and we don't.
UnityObservationException = UnitySideChannelException = UnityCommunicationException


class UnityCommunicatorStoppedException(UnityException):
    """The game quit, or the editor left Play mode."""


class UnityActionException(UnityException):
    """A behavior's name, or the shape or values of its actions, are wrong."""


class UnityTimeOutException(UnityException):
    """The game kept us waiting for longer than `timeout_wait`."""


class UnityWorkerInUseException(UnityException):
    """The port is taken."""


_STOCK_KINDS = {
    GameStoppedError: UnityCommunicatorStoppedException,
    PlayerTimeoutError: UnityTimeOutException,
    PortInUseError: UnityWorkerInUseException,
    PolicyError: UnityActionException,
    ProtocolError: UnityCommunicationException,
}


@contextmanager
def stock_exceptions() -> Iterator[None]:
    """Raises our errors again under stock's names."""
    try:
        yield
    except PlaybridgeError as error:
        kinds = (stock for ours, stock in _STOCK_KINDS.items() if isinstance(error, ours))
        raise next(kinds, UnityEnvironmentException)(str(error)) from error
