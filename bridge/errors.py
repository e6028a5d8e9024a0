"""The failures that we expect. A message names the cause and the cure, and needs no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class PlaybridgeError(Exception):
    """A failure with a known cause. The command line exits with status 1."""


class InputError(PlaybridgeError):
    """Bad usage or a bad file. The command line exits with status 2."""


class MissingExtraError(InputError, ModuleNotFoundError):
    """A package that only some users need isn't installed."""


class FileInUseError(PlaybridgeError):
    """Windows won't replace a file that another program has open."""


class PlayerError(PlaybridgeError):
    """A player can't be found, started, reached or kept alive."""


class PlayerTimeoutError(PlayerError):
    """A player didn't connect, ask for a decision or step in time."""


class PortInUseError(PlayerError):
    """Another program listens on the port that we were given."""


class ProtocolError(PlaybridgeError):
    """A player sent something that the protocol doesn't allow."""


class PolicyError(PlaybridgeError):
    """A policy failed, or gave actions that can't be sent."""


@contextmanager
def importing_extra(package: str, user: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{user} needs {package}: pip install {package.lower()}") from error


@contextmanager
def explaining(what: str, cure: str = "", *, kind: type[Exception] = InputError) -> Iterator[None]:
    """Raises an OSError again as `kind`, as in "Can't read FILE: Permission denied. CURE"."""
    try:
        yield
    except OSError as error:
        raise kind(f"{what}: {error.strerror or error}. {cure}".rstrip()) from error
