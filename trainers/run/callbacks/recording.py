"""`train --record`."""

import logging
from pathlib import Path

from bridge import Harvest, Recorder
from trainers.run.callbacks import Callback
from trainers.run.loop import Run

logger = logging.getLogger(__name__)


class Recording(Callback):
    """Writes every harvest, the last included, and the remainder however the run ends."""

    def __init__(self, folder: str, max_rows: int, max_bytes: int) -> None:
        self._recorder = Recorder(Path(folder).expanduser(), max_rows, max_bytes)

    def on_harvest(self, run: Run, harvest: Harvest) -> None:
        for experience in harvest.experience.values():
            self._recorder.write(experience)

    def on_end(self, run: Run) -> None:
        recorder = self._recorder
        recorder.close()
        logger.info("Recorded %s rows in %s.", f"{recorder.rows_written:,}", recorder.folder)
