"""Who is evaluated, and who plays which behavior meanwhile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bridge import BehaviorSpec, InputError, Policy
from trainers.play.policies import PolicyMap, PolicySource, split_choice
from trainers.results.folder import RunFolder, saved_policies


@dataclass(frozen=True)
class Options:
    """The flags of `evaluate` that are no part of a config."""

    episodes: int = 100
    max_episode_length: int = 10_000
    all_checkpoints: bool = False
    tournament: bool = False
    alone: bool = False
    require: float | None = None
    relaunch: bool = False
    policy: Sequence[str] = ()
    best: bool = False
    trust_code: bool = False
    deterministic: bool = False
    report: str | None = None
    force: bool = False


class Contestant(NamedTuple):
    name: str
    choices: tuple[str, ...]  # as `--policy` takes them


def _with_checkpoints(policy: str, results_dir: str) -> Iterator[Contestant]:
    """A run's numbered and best checkpoints. Those of several behaviors are taken together: the
    newest of each, then the one before, and so on."""
    only, text = split_choice(policy, results_dir)
    folder = PolicySource(text, results_dir).path
    if folder is None or not folder.is_dir():
        return
    homes = RunFolder(folder).behavior_folders() or [folder]
    if only is not None:
        homes = [home for home in homes if unquote(home.name) == only.partition("?team=")[0]]
    numbered, best = zip(*map(saved_policies, homes), strict=True) if homes else ((), ())
    rounds = [*zip_longest(*map(reversed, numbered))][::-1]
    for files in (*rounds, best):
        found = {unquote(it.name): file for it, file in zip(homes, files, strict=True) if file}
        if len(homes) > 1:  # the run itself plays a behavior that has fewer checkpoints
            choices = [*(f"{behavior}={file}" for behavior, file in found.items()), policy]
            name = f"{policy}: {' + '.join(file.name for file in found.values())}"
        else:
            name = "".join(map(str, found.values()))
            choices = [policy.removesuffix(text) + name]
        if found:
            yield Contestant(name, tuple(choices))


class Lineup:
    """Makes each round's policies. The `others`, which `--policy` names, play unscored."""

    def __init__(
        self, policies: Sequence[str], options: Options, seed: int, results_dir: str
    ) -> None:
        self._options, self._seed, self._results_dir = options, seed, results_dir
        self.contestants: list[Contestant] = []
        for policy in policies:
            self.contestants.append(Contestant(policy, (policy,)))
            if options.all_checkpoints:
                self.contestants += _with_checkpoints(policy, results_dir)
        self.own = [self._read(it.choices) for it in self.contestants]  # refuses a bad file now
        self.others = self._read(options.policy)
        if self.others.plays_all and any(it.plays_all for it in self.own):
            raise InputError(
                "--policy would play every behavior. Name one, as in --policy NAME=P. To compare "
                "with a policy, list it without --policy."
            )
        self._checked: set[tuple[str, int]] = set()
        self._playing: list[PolicyMap] = []
        self._first_team: int | None = None

    @property
    def paths(self) -> list[Path]:
        """Of the trained policies, the contestants' first."""
        return [path for each in (*self.own, self.others) for path in each.paths]

    def field(self, sides: Sequence[int]) -> None:
        """Begins a round of one contestant, or of two against each other. Their generators, and a
        heuristic's variables, start afresh."""
        self._playing = [self._read(self.contestants[each].choices) for each in sides]
        self.others = self._read(self._options.policy)

    def side_of(self, behavior: str, team: int) -> int | None:
        """The first team to appear is side 0 of every match, and any other is side 1."""
        side = 0
        if len(self._playing) > 1:
            self._first_team = team if self._first_team is None else self._first_team
            side = int(team != self._first_team)
        own = self._playing[side].precision(behavior, team)
        return side if own > self.others.precision(behavior, team) else None

    def policy(self, spec: BehaviorSpec, team: int) -> Policy:
        side = self.side_of(spec.name, team)
        if side is None and self._options.policy:
            return self.others.policy(spec, team)
        if (spec.name, team) not in self._checked:  # so that a misfit shows before any round
            self._checked.add((spec.name, team))
            for each in self.own:
                if each.precision(spec.name, team):
                    each.policy(spec, team)
        if side is None:
            raise InputError(f"Nobody plays {spec.name!r} (team {team}). Add --policy random.")
        return self._playing[side].policy(spec, team)

    def _read(self, choices: Sequence[str]) -> PolicyMap:
        how = self._options
        return PolicyMap(
            choices, self._seed, how.deterministic, self._results_dir, how.best, how.trust_code
        )
