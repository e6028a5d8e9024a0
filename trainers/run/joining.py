"""How behaviors join a run: from its folder at a resume, or as the game shows them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bridge import BehaviorSpec, Findings, InputError
from trainers.auto.resume import resumed_settings
from trainers.buffers import replay_of
from trainers.config import RunConfig
from trainers.mlagents.checkpoint import StockCheckpoint
from trainers.mlagents.take_over import inherit, lessons_of
from trainers.results.checkpoints import Checkpoint
from trainers.results.folder import LATEST, RunFolder
from trainers.run.behavior import Behavior
from trainers.run.budget import Budget
from trainers.run.stages import Stages

logger = logging.getLogger(__name__)

_NO_PARTS = "The game reports none: each is a sensor of one float, named reward/PART."


class Joining:
    def __init__(
        self, config: RunConfig, folder: RunFolder, stages: Stages, budget: Budget
    ) -> None:
        self.behaviors: dict[str, Behavior] = {}
        self.first_lessons: dict[str, int] = {}  # where ML-Agents left a run that we resume
        self._config, self._folder, self._stages, self._budget = config, folder, stages, budget
        self._inherited: dict[str, StockCheckpoint] = {}  # until the game shows their behaviors

    def resume(self, findings: Findings) -> list[tuple[Behavior, dict[str, Any]]]:
        """Gives each saved behavior with its callbacks' state, the latest to be saved last."""
        config, self._inherited = self._config, inherit(self._folder)
        homes = [it for it in self._folder.behavior_folders() if it.name not in self._inherited]
        paths = sorted(home / LATEST for home in homes if (home / LATEST).exists())
        if self._inherited and not paths:
            self.first_lessons |= lessons_of(self._inherited, config, findings)
        listed = []
        for path in paths:
            saved = Checkpoint.read(path)
            name = saved.spec.name
            if name in config.behaviors or config.default_settings:
                saved.refuse_if_ruined(path)
                self._budget.expect(saved.spec, resumed_settings(config.for_behavior(name), saved))
                listed.append((saved, path))
            else:
                what = f"The config no longer has {name!r}, so it isn't resumed."
                findings.warn("not-resumed", what, "To train it, list it again.", about=name)
        listed.sort(key=lambda each: each[0].saved_at)
        return [
            (self._add(self._stages.resume(saved, path), resumed=True), saved.parts)
            for saved, path in listed
        ]

    def check_weights(self, arrivals: Sequence[BehaviorSpec]) -> None:
        """`--reward` goes to every behavior, so it is enough that one of them has the part."""
        specs = {it.name: it for it in [*(it.spec for it in self.behaviors.values()), *arrivals]}
        known = {part: None for spec in specs.values() for part in spec.reward_weights}
        for spec in arrivals:
            for part, weight in self._config.for_behavior(spec.name).reward_weights.items():
                if part not in known and weight != 1:
                    has = f"Its parts are {', '.join(known)}." if known else _NO_PARTS
                    raise InputError(
                        f"A weight is set for {part!r}, which is no part of the reward of "
                        f"{spec.name!r}. {has}\nCorrect the name. To drop a weight that a resumed "
                        f"run has kept, add --reward {part}=1."
                    )

    def admit(self, spec: BehaviorSpec) -> Behavior:
        """The behavior that the game has just shown, whether or not it is new."""
        spec = spec.weighted(self._config.for_behavior(spec.name).reward_weights)
        if spec.name in self._inherited:
            self._add(self._stages.take_over(self._inherited.pop(spec.name), spec), resumed=True)
        elif spec.name not in self.behaviors:
            behavior = self._stages.begin(spec)
            if self._config.checkpoint_settings.force and not self.behaviors:
                self._folder.clear()  # only now is it certain that there will be a new run
            self._add(behavior, resumed=False)
        behavior = self.behaviors[spec.name]
        if differences := behavior.spec.differences(spec):
            heading = f"{spec.name!r} has changed since its checkpoint (then vs now):"
            cure = "Undo the change, or start a new run with --initialize-from."
            raise InputError("\n".join([heading, *differences, cure]))
        behavior.spec = spec
        if behavior.learner:  # its model needs an input for each part that the game sends now
            actor = behavior.learner.policy.actor
            actor.spec = replace(actor.spec, reward_parts=spec.reward_parts)
        if replay := replay_of(behavior.learner):
            replay.table.repay(spec)
        return behavior

    def _add(self, behavior: Behavior, resumed: bool) -> Behavior:
        home = self._folder.of(behavior.name).name.casefold()
        for other in self.behaviors:
            if self._folder.of(other).name.casefold() == home:
                raise InputError(
                    f"The behaviors {other!r} and {behavior.name!r} would share a folder on "
                    "Windows and macOS. Rename one."
                )
        self.behaviors[behavior.name] = behavior
        behavior.summarized_at = behavior.numbered_at = behavior.step
        if resumed:
            logger.info("%s resumes at step %s.", behavior.name, f"{behavior.step:,}")
        return behavior
