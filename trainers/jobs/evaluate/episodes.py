"""`evaluate --report`: a page with the ranking, and a few episodes of the leading policies."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from bridge import Experience
from trainers.config.load import load_quietly
from trainers.jobs.evaluate.ranking import lines
from trainers.results.folder import RunFolder, latest_checkpoint
from trainers.results.pages.parts import page, text, viewer
from trainers.results.showreel import Showreel, Valuer, showreels_json
from trainers.results.stored_run import flatten

_AT_ONCE = 32  # episodes of each behavior and side
_MOST_POLICIES = 4


class EpisodeReport:
    def __init__(self, trust_code: bool) -> None:
        self._trust_code = trust_code
        self._reels: dict[tuple[str, str], Showreel]  # by policy and behavior
        self._reels = defaultdict(partial(Showreel, _AT_ONCE, latest=False))

    def keeper(
        self, policies: Sequence[str], side_of: Callable[[str, int], int | None]
    ) -> Callable[[Experience], None]:
        """Begins a round, in which each side has one of the `policies`."""
        for reel in self._reels.values():
            reel.trim()

        def keep(table: Experience) -> None:
            name = table.spec.name
            for side, policy in enumerate(policies):
                teams = {team for team in set(table.team.tolist()) if side_of(name, team) == side}
                self._reels[policy, name].add(table, teams.__contains__)

        return keep

    def page(self, data: dict[str, Any], paths: dict[str, list[Path]]) -> str:
        """`data` is the evaluation's, and `paths` has each policy's files and folders."""
        leaders = [each["policy"] for each in data["results"][:_MOST_POLICIES]]
        reels = [
            (reel, f"{name}, played by {policy}", self._critic(paths[policy], name))
            for (policy, name), reel in self._reels.items()
            if policy in leaders
        ]
        ranking = text("\n".join(lines(data)))
        body = [f"<pre>{ranking}</pre>", viewer(showreels_json(reels))]
        return page("Evaluation", "evaluate", f"seed {data['seed']}", body, charts=True)

    def _critic(self, paths: Sequence[Path], name: str) -> Valuer | None:
        """That of the checkpoint which a policy is, or which lies beside its model."""
        for path in paths:
            homes = path.with_suffix(""), RunFolder(path).of(name)
            for file in path.with_suffix(".pt"), *map(latest_checkpoint, homes):
                with suppress(Exception):  # as for a run of ML-Agents. The page does without
                    if file.is_file() and (critic := _stored_critic(file, name, self._trust_code)):
                        return critic
        return None


def _stored_critic(path: Path, name: str, trust_code: bool) -> Valuer | None:
    # These import torch, which an evaluation of models does without.
    from trainers.learner import Context, learner_class
    from trainers.results.checkpoints import Checkpoint
    from trainers.run.callbacks.showreels import critic_values

    saved = Checkpoint.read(path)
    settings = load_quietly(path.resolve().parents[1] / "configuration.yaml").for_behavior(name)
    keys = dict(flatten(settings.model_dump(mode="json")))
    names_code = ":" in settings.trainer_type or any("custom_network" in key for key in keys)
    if saved.spec.name != name or (names_code and not trust_code):
        return None
    logging.disable(logging.WARNING)  # what a new learner says is about training
    try:
        learner = learner_class(settings)(saved.spec, settings, Context())
    finally:
        logging.disable(logging.NOTSET)
    missing, _ = learner.load_state_dict(saved.learner, strict=False)
    is_whole = all(each.endswith(".moments") for each in missing)
    return partial(critic_values, learner) if is_whole else None
