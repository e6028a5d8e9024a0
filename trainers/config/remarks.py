"""What loading has to say of a config that it takes: logged once, and kept for the run's health."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bridge.findings import Finding, Findings, Level, forwarding

logger = logging.getLogger(__name__)

KIND = "config"


def remark(what: str, level: Level = "warning") -> None:
    """A note is about a spelling or a flag, and changes nothing that is learnt."""
    Findings().add(Finding(level, KIND, what))


@contextmanager
def gathering(said: Iterable[Finding] = (), quiet: bool = False) -> Iterator[list[Finding]]:
    """Adds the remarks made within it to those already `said`."""
    found = list(said)

    def hear(new: Finding, about: str) -> None:
        if new not in found:
            found.append(new)
            if not quiet:
                logger.warning("%s", new.message)

    with forwarding(hear):
        yield found
