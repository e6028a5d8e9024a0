"""Who may write in a folder under the results: one trainer, and only as its flags allow."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from bridge.errors import InputError, explaining
from bridge.files import PARTIAL, real_path
from trainers.config.sections import CheckpointSettings
from trainers.results.folder import LATEST, RunFolder, latest_checkpoint, make_folder

logger = logging.getLogger(__name__)

_DEFAULT_ID = "ppo"


class FolderTakenError(InputError):
    """The folder is another run's, or a sweep's."""


@contextmanager
def claim(settings: CheckpointSettings) -> Iterator[RunFolder]:
    """The run's folder, locked against other trainers until the block ends or the process dies."""
    with ExitStack() as stack:
        with explaining(f"Can't keep a run in {Path(settings.results_dir, settings.run_id)}"):
            folder = _take(settings, stack)
        for home in folder.path, *folder.behavior_folders():
            for scrap in home.glob(f".*{PARTIAL}"):  # from a trainer that died in mid-save
                with suppress(OSError):
                    scrap.unlink()
        yield folder


def locked(folder: RunFolder) -> AbstractContextManager[object]:
    try:
        return FileLock(make_folder(folder.logs) / "lock").acquire(blocking=False)
    except Timeout:
        raise FolderTakenError(
            f"Another trainer is using {folder.path}. Stop it, or choose another --run-id."
        ) from None


def refuse_link_out_of_results(folder: RunFolder, settings: CheckpointSettings) -> None:
    if not real_path(folder.path).is_relative_to(real_path(Path(settings.results_dir))):
        raise InputError(f"--force won't follow the link {folder.path} out of the results folder.")


def _take(settings: CheckpointSettings, stack: ExitStack) -> RunFolder:
    """A new run with the default id never collides: it becomes `ppo-2`, `ppo-3` and so on."""
    results = Path(settings.results_dir).expanduser()
    if settings.resume or settings.force:
        _refuse_unclear_id(results, settings)
    elif settings.run_id == _DEFAULT_ID:
        for number in itertools.count(1):
            run_id = _DEFAULT_ID if number == 1 else f"{_DEFAULT_ID}-{number}"
            with suppress(FolderTakenError):
                return _take_folder(RunFolder(results / run_id), settings, stack)
    return _take_folder(RunFolder(results / settings.run_id, settings.run_id), settings, stack)


def _take_folder(folder: RunFolder, settings: CheckpointSettings, stack: ExitStack) -> RunFolder:
    if folder.holds_sweep():
        raise FolderTakenError(
            f"{folder.path} holds a sweep. Choose another --run-id. To go on with the sweep, use "
            "`playbridge sweep --resume`."
        )
    if settings.resume:
        _check_resume(folder)
    if settings.force:
        refuse_link_out_of_results(folder, settings)
        if settings.inference and any((it / LATEST).exists() for it in folder.behavior_folders()):
            raise InputError(
                f"--force would erase the run in {folder.path}, and --inference trains no other. "
                "To watch that run play, use --inference --resume."
            )
    with ExitStack() as lock:
        lock.enter_context(locked(folder))
        if folder.holds_results() and not (settings.resume or settings.force):
            raise FolderTakenError(
                f"{folder.path} already holds a run. Add --resume to continue it, or choose "
                "another --run-id. Only --force on the command line overwrites it."
            )
        stack.push(lock.pop_all())
    return folder


def _refuse_unclear_id(results: Path, settings: CheckpointSettings) -> None:
    """With several runs of the default id, the user probably means the last, and not `ppo`."""
    if "run_id" in settings.model_fields_set:
        return
    numbers = [path.name.partition("-")[2] for path in results.glob(f"{_DEFAULT_ID}-*")]
    ids = [f"{_DEFAULT_ID}-{number}" for number in sorted(filter(str.isdecimal, numbers), key=int)]
    later = [run_id for run_id in ids if RunFolder(results / run_id).holds_results()]
    if later and RunFolder(results / _DEFAULT_ID).holds_results():
        action = "--resume continue" if settings.resume else "--force overwrite"
        raise InputError(
            f"Which run should {action}? {results} has several, from {_DEFAULT_ID}, the first, to "
            f"{later[-1]}. Name one, as in --run-id {later[-1]}."
        )


def _check_resume(folder: RunFolder) -> None:
    homes = folder.behavior_folders()
    never_began = folder.logs.is_dir() and not folder.holds_results()
    if not (homes or never_began):
        raise InputError(f"There is no run to resume in {folder.path}. Check --run-id.")
    for home in homes:
        if (newest := latest_checkpoint(home)).name != LATEST:
            raise InputError(f"{home / LATEST} is missing. Copy {newest.name} to that name.")
    if not any((home / LATEST).exists() for home in homes):
        logger.warning("%s has no checkpoint yet, so the run starts at step 0.", folder.path)
