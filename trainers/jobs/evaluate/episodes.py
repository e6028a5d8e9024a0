"""`evaluate --report`: a page with the ranking, and a few episodes of the leading policies."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from bridge import BehaviorSpec, Experience
from trainers.config.load import load_quietly
from trainers.jobs.evaluate.ranking import lines
from trainers.results.folder import find_checkpoints
from trainers.results.pages.parts import page, text, viewer
from trainers.results.showreel import Showreel, Valuer, showreels_json
from trainers.results.stored_run import flatten

logger = logging.getLogger(__name__)

_AT_ONCE = 32  # episodes of each behavior and side
_MOST_POLICIES = 4


class EpisodeReport:
    def __init__(self, trust_code: bool) -> None:
        self._trust_code = trust_code
        self._reels: dict[str, dict[str, Showreel]] = {}  # by policy and behavior

    def keeper(
        self, policies: Sequence[str], side_of: Callable[[str, int], int | None]
    ) -> Callable[[Experience], None]:
        """Begins a round, in which each side has one of the `policies`."""
        for reels in self._reels.values():
            for reel in reels.values():
                reel.trim()

        def keep(table: Experience) -> None:
            name = table.spec.name
            for side, policy in enumerate(policies):
                reels = self._reels.setdefault(policy, {})
                if name not in reels:
                    reels[name] = Showreel(table.spec, _AT_ONCE, latest=False)
                reels[name].add(table, partial(is_on, side, name))

        def is_on(side: int, behavior: str, team: int) -> bool:
            return side_of(behavior, team) == side

        return keep

    def page(self, data: dict[str, Any], paths: dict[str, list[Path]]) -> str:
        """`data` is the evaluation's, and `paths` has each policy's files and folders."""
        reels = [
            (reel, f"{name}, played by {policy}", self._critic(paths[policy], reel.spec))
            for policy in (each["policy"] for each in data["results"][:_MOST_POLICIES])
            for name, reel in self._reels.get(policy, {}).items()
        ]
        ranking = text("\n".join(lines(data)))
        body = [f"<pre>{ranking}</pre>", viewer(showreels_json(reels))]
        return page("Evaluation", "evaluate", f"seed {data['seed']}", body, charts=True)

    def _critic(self, paths: Sequence[Path], spec: BehaviorSpec) -> Valuer | None:
        """That of the checkpoint which a policy is, or which lies beside its model."""
        places = (
            it for path in paths for it in (path.with_suffix(".pt"), path.with_suffix(""), path)
        )
        for place in places:
            try:
                for path in find_checkpoints(str(place)):
                    if critic := _stored_critic(path, spec, self._trust_code):
                        return critic
            except Exception as error:  # such as a run of ML-Agents. The page does without
                logger.debug("No critic comes from %s: %s", place, error)
        return None


def _stored_critic(path: Path, spec: BehaviorSpec, trust_code: bool) -> Valuer | None:
    # These import torch, which an evaluation of models does without.
    from trainers.learner import Context, learner_class
    from trainers.results.checkpoints import Checkpoint
    from trainers.run.callbacks.showreels import critic_values

    saved = Checkpoint.read(path)
    config = load_quietly(path.resolve().parents[1] / "configuration.yaml")
    settings = config.for_behavior(spec.name)
    keys = dict(flatten(settings.model_dump(mode="json")))
    names_code = ":" in settings.trainer_type or any("custom_network" in key for key in keys)
    if saved.spec.name != spec.name or saved.misfits(spec) or (names_code and not trust_code):
        return None
    logging.disable(logging.WARNING)  # what a new learner says is about training
    try:
        learner = learner_class(settings)(saved.spec, settings, Context())
    finally:
        logging.disable(logging.NOTSET)
    missing, _ = learner.load_state_dict(saved.learner, strict=False)
    is_whole = all(name.endswith(".moments") for name in missing)
    return partial(critic_values, learner) if is_whole else None
