"""What runs in each actor: a collector and its players, which play when they are told to."""

import logging
import math
import os
import pickle
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from importlib.metadata import version
from logging.handlers import BufferingHandler
from threading import get_ident
from typing import Any

import numpy as np

from bridge import InputError, PlaybridgeError, PlayerPool, Players, PlayerSettings
from bridge.collector import Arrival, Collector, Harvest
from bridge.experience.episodes import Tally
from bridge.findings import Finding, forwarding
from trainers.cluster.messages import Delivery, Launch, Orders, Weights, unpack_policy

LONGEST_CALL = 1.0  # seconds: an actor answers however its games are doing
_MOST_LINES = 100  # of the log, in a delivery


class Worker:
    """Takes pickled `Orders`, and gives a pickled `Delivery`.

    As bytes, a delivery has a known size, and leaves no array that pins it in the object store.
    """

    def __init__(self, open_players: Callable[[PlayerSettings], Players] = PlayerPool) -> None:
        self._open_players = open_players
        self._collector: Collector | None = None
        self._last = Orders()
        self._seen: list[Arrival] = []  # the teams that this node's games have shown
        self._policies: dict[int, Any] = {}

    def call(self, orders: bytes) -> bytes:
        found: list[tuple[Finding, str]] = []
        outcome: Harvest | PlaybridgeError
        log = BufferingHandler(sys.maxsize)  # for the learner: nobody watches a node's screen
        logging.root.addHandler(log)
        with forwarding(lambda *each: found.append(each)):
            try:
                outcome = self._handle(pickle.loads(orders))
            except PlaybridgeError as error:
                outcome = error
            except Exception:
                outcome = PlaybridgeError(traceback.format_exc(limit=-3).rstrip())
            if isinstance(outcome, PlaybridgeError):
                self.close()
        logging.root.removeHandler(log)
        lines = [(it.levelno, it.getMessage()) for it in log.buffer if it.thread == get_ident()]
        delivery = Delivery(outcome, socket.gethostname(), os.getpid(), lines[-_MOST_LINES:], found)
        return pickle.dumps(delivery, pickle.HIGHEST_PROTOCOL)

    def close(self) -> None:
        collector, self._collector = self._collector, None
        if collector:
            collector.players.close()

    def _handle(self, orders: Orders) -> Harvest:
        if orders.launch:
            self._launch(orders.launch)
        if orders.launch or self._collector is None:
            return Harvest(early=True)
        if orders.finish:
            with closing(self):
                return self._collector.finish()
        self._catch_up(self._collector, orders)
        return self._play(self._collector, orders)

    def _launch(self, launch: Launch) -> None:
        if (ours := version("playbridge")) != launch.version:
            raise InputError(
                f"This node has playbridge {ours}, and the learner has {launch.version}. "
                "Install the same version on every node."
            )
        with suppress(OSError):
            os.chdir(launch.directory)
        settings = launch.players
        if settings.log_folder and not settings.log_folder.parent.is_dir():
            settings = replace(settings, log_folder=None)  # the run's folder isn't shared
        try:
            players = self._open_players(settings)
        except InputError as error:
            raise InputError(f"{error}\nEvery node needs the game, at the same path.") from error
        self._collector = Collector(
            players, launch.limits, origin=launch.origin, most_exchanges=sys.maxsize
        )
        self._rng = np.random.default_rng([settings.seed, launch.origin])

        import torch  # only now, so that the players start meanwhile

        torch.set_num_threads(1)

    def _catch_up(self, collector: Collector, orders: Orders) -> None:
        self._policies = {key: self._update(key, it) for key, it in orders.policies.items()}
        orders.assignments = self._last.assignments | orders.assignments
        for own, team in self._seen:
            if assignment := orders.assignments.get((own.name, team)):
                spec, policy, intake = assignment
                if spec != own:
                    lines = spec.differences(own) or ["the names or compression of its sensors"]
                    heading = f"{spec.name!r} differs on this node (elsewhere vs here):"
                    raise InputError(
                        "\n".join([heading, *lines, "Give every node the same build."])
                    )
                collector.assign(spec, team, self._policies[policy], intake)
        if orders.parameters != self._last.parameters:
            collector.set_parameters(orders.parameters)
        if orders.resets != self._last.resets:
            collector.reset()
        self._last = orders

    def _update(self, key: int, update: bytes | Weights | None) -> Any:
        """The policy that the learner now has under `key`."""
        if isinstance(update, bytes):
            try:
                return unpack_policy(update, self._rng)
            except (InputError, ImportError, AttributeError) as error:
                raise InputError(
                    f"Can't load a policy. {error}\nEvery node needs the code that the config "
                    "names: files at the same paths, and packages installed."
                ) from error
        policy = self._policies[key]
        if update:
            policy.load_weights(update.arrays)
            vars(policy).update(update.attributes)
        return policy

    def _play(self, collector: Collector, orders: Orders) -> Harvest:
        deadline = time.monotonic() + LONGEST_CALL

        def is_over(tallies: dict[str, Tally]) -> bool:
            is_late = time.monotonic() >= deadline
            return any(
                tally.decisions >= (1 if is_late else orders.quota.get(name, math.inf))
                for name, tally in tallies.items()
            )

        harvest = collector.collect(None, LONGEST_CALL, orders.most_bytes, is_over)
        self._seen += [each for each in harvest.arrivals if each not in self._seen]
        return harvest
