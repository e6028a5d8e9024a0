"""Where an attempt runs: in this process, in one of its own, or on a machine of a Ray cluster.

Run as a program, this is a trial's own process. Its argument is the folder that holds its order.
"""

import json
import logging
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Generator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from bridge.files import write_file
from bridge.system import ProcessTree, available_cores, describe_exit, memory_limit
from trainers.config.merging import merge
from trainers.jobs.sweep.study import LOG, ORDER, OUTCOME, Attempt
from trainers.jobs.sweep.trial import Order, run_trial
from trainers.play.wrappers import Turns
from trainers.results.folder import RunFolder, remove_files
from trainers.run.process import tuned_process

_CLOSE_SECONDS = 5.0

# Each `next` gives None, and at last the attempt as it ended, whose files are then in its folder.
# Closing the generator ends the attempt, finished or not.
Runner = Generator[Attempt | None, None, None]


def in_turn(order: Order, players: Turns) -> Runner:
    """On players that all trials share, such as the editor."""
    yield run_trial(order, players)


def in_subprocess(order: Order, folder: Path, jobs: int) -> Runner:
    """In a process of its own, so that a crash or a leak costs one trial. It ends when we do.

    It shares the machine's cores and memory with as many as `jobs` others, itself included.
    """
    folder, config = folder.absolute(), order.config
    if jobs > 1:
        threads = config["torch_settings"]["threads"] or max(available_cores() // jobs, 1)
        budget = (config["memory_budget"] or memory_limit() // 2) // jobs
        config = merge(config, {"memory_budget": budget, "torch_settings": {"threads": threads}})
    folder.mkdir(parents=True, exist_ok=True)
    RunFolder(folder).write_json(ORDER, asdict(replace(order, config=config)))
    command = [sys.executable, "-P", "-m", __name__, str(folder)]
    with (folder / LOG).open("wb") as log:
        process = ProcessTree(command, {**os.environ, "PYTHONIOENCODING": "utf-8"}, log)
    try:
        while (status := process.status()) is None:
            yield None
    finally:
        process.kill()
    try:
        attempt = Attempt(**json.loads((folder / OUTCOME).read_bytes()))
    except OSError:
        trouble = f"Its process ended with {describe_exit(status)}. See its {LOG}."
        attempt = order.new_attempt().failed(trouble)
    remove_files([folder / ORDER, folder / OUTCOME])
    yield attempt


def on_ray(order: Order, folder: Path, jobs: int) -> Runner:
    """An actor runs it `in_subprocess`, and sends back its files. No disk need be shared."""
    from trainers.cluster.on_ray import RayWorker

    actor, attempt = RayWorker(_Node), None
    message = json.dumps([asdict(order), jobs]).encode()
    try:
        while not attempt:
            answer, message = actor.call(message), b"poll"
            while not answer.done():
                yield None
            try:
                attempt, files = pickle.loads(answer.result())
            except Exception as error:  # Ray's failures have no common base
                trouble = f"Its actor failed: {str(error).strip()[-500:]}"
                attempt, files = order.new_attempt().failed(trouble), {}
            for name, data in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                write_file(folder / name, data)
            yield attempt
    finally:
        with suppress(Exception):
            actor.call(b"close").result(_CLOSE_SECONDS)
        actor.kill()


class _Node:
    """The actor of `on_ray`. Its first call brings the order."""

    def call(self, message: bytes) -> bytes:
        if message not in (b"poll", b"close"):
            order, jobs = json.loads(message)
            self._home = Path(tempfile.mkdtemp(prefix="playbridge-"), order["name"])
            place = {"results_dir": str(self._home.parent), "run_id": self._home.name}
            order = Order(**merge(order, {"config": {"checkpoint_settings": place}}))
            self._runner = in_subprocess(order, self._home, min(jobs, available_cores()))
        if message == b"close":
            self._runner.close()
            shutil.rmtree(self._home.parent, ignore_errors=True)
            return b""
        attempt = next(self._runner)
        paths = filter(Path.is_file, self._home.rglob("*") if attempt else ())
        files = {path.relative_to(self._home).as_posix(): path.read_bytes() for path in paths}
        return pickle.dumps((attempt, files))


def _main(folder: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    logging.getLogger("trainers.jobs.sweep").setLevel(logging.DEBUG)  # for a failure's traceback
    order = Order(**json.loads((folder / ORDER).read_bytes()))
    sys.path += order.path
    with suppress(OSError):  # another machine may lack it
        os.chdir(order.cwd)
    with tuned_process() as tuning:
        RunFolder(folder).write_json(OUTCOME, asdict(run_trial(order, None, tuning)))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
