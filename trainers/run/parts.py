"""The callbacks that a config asks for."""

from collections.abc import Sequence

from trainers.config import RunConfig
from trainers.run.best import BestModel
from trainers.run.callbacks import Callback
from trainers.run.curriculum import Curriculum
from trainers.run.display import Display
from trainers.run.reports import Reports
from trainers.run.self_play import SelfPlay


def parts_for(
    config: RunConfig, seed: int, users: Sequence[Callback], live_display: bool
) -> list[Callback]:
    """In the order in which they are called, but for `on_end`, which goes backwards."""
    parts: list[Callback] = [Display(live_display), SelfPlay(seed), Curriculum(config, seed)]
    return [*parts, BestModel(), Reports(), *users]
