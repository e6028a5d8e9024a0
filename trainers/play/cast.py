"""Which policy plays which behavior."""

from __future__ import annotations

import logging
import zlib
from collections.abc import Sequence
from typing import Any

from bridge.errors import InputError
from bridge.specs import BehaviorSpec
from bridge.steps import Policy
from trainers.play.policies import PolicySource, is_there

logger = logging.getLogger(__name__)


class Cast:
    """Each of `choices` is `P` for all, `NAME=P` for a behavior, or `NAME?team=1=P` for a team.

    `options` are `PolicySource`'s.
    """

    def __init__(
        self,
        choices: Sequence[str],
        seed: int = 0,
        deterministic: bool = False,
        results_dir: str = "results",
        **options: Any,
    ) -> None:
        self._seed, self._deterministic = seed, deterministic
        self._sources: dict[str | None, PolicySource] = {}
        self._seen: set[str] = set()
        for choice in choices or ["random"]:
            name, text = _split(choice, results_dir)
            if name in self._sources:
                raise InputError(
                    f"--policy is given twice for {'all behaviors' if name is None else name}. "
                    "For one behavior, write --policy NAME=P."
                )
            same = (source for source in self._sources.values() if source.text == text)
            self._sources[name] = next(same, None) or PolicySource(text, results_dir, **options)

    def policy(self, spec: BehaviorSpec, team: int) -> Policy:
        key = f"{spec.name}?team={team}"
        self._seen |= {key, spec.name}
        for name in (key, spec.name, None):
            if source := self._sources.get(name):
                seed = zlib.crc32(key.encode(errors="replace"), self._seed)
                return source.policy(spec, deterministic=self._deterministic, seed=seed)
        raise InputError(
            f"The scene has the behavior {spec.name!r} (team {team}), but --policy names "
            f"{', '.join(map(repr, self._sources))}. Add one for it, or --policy random for "
            "all the rest."
        )

    def warn_of_unused(self) -> None:
        for name in self._sources:
            if name is not None and name not in self._seen:
                logger.warning("--policy names %r, but no such behavior appeared.", name)


def _split(choice: str, results_dir: str) -> tuple[str | None, str]:
    """Names and paths can both hold a `=`, so the longest ending that is a policy wins."""
    starts = [0, *(at + 1 for at, char in enumerate(choice) if char == "=")]
    start = next((at for at in starts[:-1] if is_there(choice[at:], results_dir)), starts[-1])
    return (choice[: start - 1] if start else None), choice[start:]
