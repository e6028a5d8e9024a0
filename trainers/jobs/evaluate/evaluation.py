"""The whole of `evaluate`: a round for each policy, or two for each pair, on the same players."""

import json
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import combinations
from os import PathLike, fspath
from typing import Any

import numpy as np

from bridge import Ending, Experience, Findings, Harvest, InputError, Intake, Players
from bridge.findings import Finding, forwarding
from bridge.players import SAME_SEED
from trainers.config import RunConfig, load_config
from trainers.jobs.evaluate.contestants import Lineup, Options
from trainers.jobs.evaluate.ranking import Match, Record, lines, rank
from trainers.jobs.evaluate.referee import Referee, Rules
from trainers.play.games import DRAW, LOSS, WIN
from trainers.play.parameters import parameters_for
from trainers.play.playthrough import Playthrough
from trainers.play.wrappers import Turns
from trainers.results.outputs import Output, to_json
from trainers.results.pages.parts import HTML_START, page, text, viewer
from trainers.results.showreel import Showreel, showreels_json
from trainers.run.interrupts import catch_interrupts
from trainers.run.success import SuccessStat

logger = logging.getLogger(__name__)

_FOR_JUMPS = Intake(horizon=4)  # few rows wait, since they may hold images
_MOST_REPLAYED = 4  # of the leading policies, on the page


def evaluate(
    *policies: str | PathLike[str] | Sequence[str | PathLike[str]],
    players: Players | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Scores and ranks as `playbridge evaluate` does, and returns what its `--json` writes.

    `flags` are its flags, such as `env=`, `episodes=` or `tournament=`.
    """
    nested = ([each] if isinstance(each, str | PathLike) else each for each in policies)
    flags = {name: value for name, value in flags.items() if value is not None}
    own = {name: flags.pop(name) for name in vars(Options()) if name in flags}
    if isinstance(own.get("policy"), str):
        own["policy"] = [own["policy"]]
    config = load_config(None, flags)
    evaluation = Evaluation([fspath(it) for each in nested for it in each], config, Options(**own))
    evaluation.run(players)
    return dict(json.loads(to_json(evaluation.to_dict())))


class _TwoTeamsError(Exception):
    """Ends the first round, in which a policy has turned out to be its own rival."""


class Evaluation:
    """Refuses a bad policy as it is built. However `run` ends, `to_dict` has what was played."""

    def __init__(self, policies: Sequence[str], config: RunConfig, options: Options) -> None:
        self._config, self._options = config, options
        self._seed = config.env_settings.draw_seed()
        self._lineup = Lineup(policies, options, self._seed, config.checkpoint_settings.results_dir)
        contestants = self._lineup.contestants
        _check(options, config, len(contestants), len(policies))
        self._parameters = parameters_for(self._lineup.paths, config, self._seed)
        self._records = [Record(each.name) for each in contestants]
        self._games: dict[tuple[int, int], Counter[float]] = {}  # by pair, the first's results
        self._findings = Findings()
        self._complete = False
        self._page = Output(options.report, HTML_START, options.force) if options.report else None
        self._reels: dict[tuple[int, str], Showreel]  # by contestant and behavior
        self._reels = defaultdict(partial(Showreel, at_once=32, keeps_extremes=True))

    def run(self, players: Players | None = None) -> None:
        """`players` replaces the config's, and stays the caller's to close."""
        with catch_interrupts() as signals, ExitStack() as stack, suppress(KeyboardInterrupt):
            self._play(partial(self._round, self._turns(players, stack), lambda: signals.pending))
            self._complete = True
            self._lineup.others.warn_of_unused()
            self._warn_of_unshared()
        if players:
            players.set_parameters({SAME_SEED: 0.0})
        if self._page:
            self._page.write(self._to_html())
            logger.info("The report is %s.", self._options.report)

    def to_dict(self) -> dict[str, Any]:
        matches = [Match(*pair, it[WIN], it[DRAW], it[LOSS]) for pair, it in self._games.items()]
        data = {"seed": self._seed, "complete": self._complete, **rank(self._records, matches)}
        if (require := self._options.require) is not None:
            whole = [each["score"] for each in data["results"] if not each["stopped"]]
            best = max(whole, default=-math.inf)
            data["passed"] = best >= require or math.isclose(best, require, rel_tol=1e-6)
        return data | {"findings": [each._asdict() for each in self._findings]}

    def _to_html(self) -> str:
        from trainers.run.values import stored_values  # which imports torch

        data, reels = self.to_dict(), []
        leaders = [each["policy"] for each in data["results"][:_MOST_REPLAYED]]
        for (contestant, behavior), reel in self._reels.items():
            if (policy := self._records[contestant].name) in leaders:
                critic = partial(stored_values, self._lineup.own[contestant].paths, behavior)
                reels.append((reel, f"{behavior}, played by {policy}", critic))
        body = "<pre>", *map(text, lines(data)), "</pre>", viewer(showreels_json(reels))
        return page("Evaluation", "evaluate", f"seed {self._seed}", body, charts=True)

    def _play(self, play: Callable[[Sequence[int], int], None]) -> None:
        contestants, episodes = range(len(self._records)), self._options.episodes
        if not self._options.tournament:
            try:
                for each in contestants:
                    play([each], episodes)
                return
            except _TwoTeamsError:
                logger.info("The scene has two teams, so the policies play each other.")
        for a, b in combinations(contestants, 2):
            play([a, b], episodes - episodes // 2)
            play([b, a], episodes // 2)

    def _turns(self, players: Players | None, stack: ExitStack) -> Iterator[Turns]:
        """The players for each round."""
        from bridge.link.pool import PlayerPool

        settings = replace(self._config.player_settings(self._seed), lock_step=True)
        while True:
            stack.close()
            turns = Turns(players or stack.enter_context(PlayerPool(settings)))
            yield turns
            while players or not self._options.relaunch:
                turns.next_turn()
                yield turns

    def _round(
        self, turns: Iterator[Turns], stop: Callable[[], bool], sides: Sequence[int], episodes: int
    ) -> None:
        """Raises KeyboardInterrupt if it is stopped. However it ends, its episodes are kept."""
        names = " against ".join(self._records[each].name for each in sides)
        logger.info("Playing %s.", names)
        config, players = self._config, next(turns)
        # Sent for each round, since that starts a sampler afresh.
        players.set_parameters({**self._parameters, SAME_SEED: 1.0})
        self._lineup.field(sides)
        limits = config.env_settings.silence_limit, config.player_settings(self._seed).patience
        rules = Rules(episodes, self._options.max_episode_length, *limits)
        referee = Referee(rules, self._lineup.side_of, match=len(sides) > 1)

        records, side_of = [self._records[each] for each in sides], self._lineup.side_of
        teams, successes = set[int](), dict[str, SuccessStat]()

        def watch(harvest: Harvest) -> None:
            for spec, team in harvest.arrivals:
                if side_of(spec.name, team) is not None:
                    teams.add(team)
                    if stat := config.for_behavior(spec.name).success:
                        successes.setdefault(spec.name, SuccessStat(stat, self._findings))
            if len(teams) > 1 and len(sides) == 1:
                self._meet_rivals(sides[0])
            for name in successes.keys() & harvest.tallies.keys():
                successes[name].mark(harvest.tallies[name].events, harvest)
                harvest.tallies[name].running["success"] = 0  # or a cut would hide a failure
            referee.follow(harvest)

        def keep(table: Experience) -> None:
            rows = table.transitions
            for team in np.unique(table.team).tolist():
                if (side := side_of(table.spec.name, team)) is not None:
                    records[side].add_jumps(table, rows[table.team[rows] == team])
                    if self._page:
                        own = table.take(np.flatnonzero(table.team == team))
                        self._reels[sides[side], table.spec.name].add(own)

        playthrough = Playthrough(
            players, self._lineup.policy, config.queue_limits(), keep, watch, most_exchanges=1
        )
        if not self._page:
            playthrough.intake_for = lambda spec: _FOR_JUMPS if spec.continuous_size else None
        try:
            with forwarding(self._findings.add):  # or each round would repeat the warnings
                playthrough.play(stop=lambda: referee.is_over or stop())
        except BaseException as error:
            if not isinstance(error, _TwoTeamsError):
                self._keep(referee, sides, names)
            raise
        if referee.is_over:
            _check_sides(referee, names, len(sides))
        self._keep(referee, sides, names)
        for each in successes.values():
            each.check()
        if not referee.is_over:
            raise KeyboardInterrupt

    def _meet_rivals(self, contestant: int) -> None:
        options = self._options
        if len(self._records) > 1 and options.episodes > 1 and not (contestant or options.alone):
            raise _TwoTeamsError
        what = "A policy plays both teams, so its mean reward may say little of its strength."
        cure = "To rate it, name another for it to play, such as `random`."
        self._findings.add(Finding("note", "own-rival", what, cure))

    def _keep(self, referee: Referee, sides: Sequence[int], names: str) -> None:
        self._review(referee, names)
        for reel in self._reels.values():
            reel.trim()
        for side, contestant in enumerate(sides):
            self._records[contestant].add(referee, side)
        if referee.match:
            a, b = sorted(sides)
            results = referee.match.shares.counted()
            if sides[0] != a:
                results = [WIN - each for each in results]
            self._games.setdefault((a, b), Counter()).update(results)

    def _warn_of_unshared(self) -> None:
        played = [set(each.episodes) for each in self._records if each.episodes] or [set()]
        if names := ", ".join(map(repr, sorted(set.union(*played) - set.intersection(*played)))):
            what = f"Only some policies played {names}, so the ranking leaves that out."
            if not set.intersection(*played):
                what = "The policies have no behavior in common, so their ranks say little."
            cure = "If a behavior appears late in the game, raise --episodes."
            self._findings.warn("not-compared", what, cure)

    def _review(self, referee: Referee, names: str) -> None:
        if not referee.is_over:
            why = "The round was stopped, so they may be the short ones."
        elif referee.game_fell_silent:
            why = "Then the game ran on with no agent asking. If it pauses, raise --timeout-wait."
        else:
            why = "Then they left, or lost every episode. If they come back, raise --silence-limit."
        for (behavior, _), shares in referee.shares.items():
            episodes, warn = shares.counted(), partial(self._findings.warn, about=behavior)
            if any(each.ending == Ending.OPEN for each in episodes):
                what = f"Episodes of {behavior!r} reached {self._options.max_episode_length:,}"
                cure = "To let them go on, raise --max-episode-length."
                warn("episodes-cut", f"{what} decisions, and count as they stood then.", cure)
            if shares.lost:
                what = f"Some episodes of {behavior!r} have no return, so later ones count instead."
                cure = (
                    "Their agents went silent or switched, the game stopped, or a reward was NaN."
                )
                warn("episodes-lost", what, cure)
            if len(episodes) < shares.total:
                what = f"With {names}, the agents of {behavior!r} gave only {len(episodes):,}"
                what += f" of {shares.total:,} episodes."
                warn("few-episodes", what, why, about=f"{behavior} {names}")


def _check_sides(referee: Referee, names: str, sides: int) -> None:
    if not referee.shares:
        raise InputError(f"No agent played {names}. Check the behaviors' names, and --policy.")
    if len({side for _, side in referee.shares}) < sides:
        raise InputError(
            "--tournament needs two teams, and the policies played only one. Give the other "
            "side another Team Id in its Behavior Parameters."
        )


def _check(options: Options, config: RunConfig, contestants: int, given: int) -> None:
    least = 2 if options.tournament else 1
    if contestants < least:
        raise InputError("Name a policy to evaluate, or for --tournament two or more.")
    if options.episodes < least or options.max_episode_length < 1:
        raise InputError(f"--episodes should be at least {least}, and --max-episode-length 1.")
    if options.all_checkpoints and contestants == given:
        raise InputError("--all-checkpoints needs a run that has checkpoints: its folder or id.")
    if options.relaunch and config.env_settings.env_path is None:
        raise InputError("--relaunch needs --env: only you can start the editor again.")
