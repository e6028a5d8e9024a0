"""The callbacks that a config asks for."""

from collections.abc import Sequence

from trainers.config import RunConfig
from trainers.run.callbacks import Callback
from trainers.run.callbacks.best import BestModel
from trainers.run.callbacks.curriculum import Curriculum
from trainers.run.callbacks.display import Display
from trainers.run.callbacks.reports import Reports
from trainers.run.callbacks.self_play import SelfPlay


def parts_for(
    config: RunConfig, seed: int, users: Sequence[Callback], live_display: bool
) -> list[Callback]:
    """In the order in which they are called, but for `on_end`, which goes backwards."""
    parts: list[Callback] = [Display(live_display), Curriculum(config, seed), SelfPlay(seed)]
    if (data := config.data_settings).record:
        from trainers.run.callbacks.recording import Recording

        # First, so that it gets the last harvest even if another part fails on it.
        parts.insert(0, Recording(data.record, data.record_max_rows, data.record_max_bytes))
    if config.ray_settings.address:
        from trainers.cluster.report import ClusterReport

        parts.append(ClusterReport())
    return [*parts, BestModel(), Reports(), *users]
