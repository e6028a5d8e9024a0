"""A cluster without Ray: each actor is a thread, and its messages are still pickled."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

from bridge.experience.intake import QueueLimits
from bridge.link.settings import PlayerSettings
from bridge.sim.local import LocalPlayers
from trainers.cluster.source import Cluster
from trainers.cluster.worker import Worker


class NumberedPlayers(LocalPlayers):
    """Numbered from `first_player`, as a pool's are."""

    def __init__(self, scenes, settings):
        self.first = settings.first_player
        super().__init__(scenes, settings.seed + self.first)

    def poll(self, timeout):
        events = [each._replace(player=each.player + self.first) for each in super().poll(timeout)]
        for event in events:
            for entries in getattr(event, "lists", ()):
                entries.steps.player[:] = event.player
        return events

    def reply(self, player, actions):
        super().reply(player - self.first, actions)

    def take_stats(self):
        return [each._replace(player=each.player + self.first) for each in super().take_stats()]


class ThreadActor:
    """It answers nothing while `awake` is cleared, and fails once it is `dead`."""

    def __init__(self, worker):
        self.worker, self.thread = worker, ThreadPoolExecutor(1)
        self.awake, self.dead = threading.Event(), False
        self.awake.set()

    def call(self, orders):
        def answer():
            self.awake.wait()
            if self.dead:
                raise ConnectionError("its node is gone")
            return self.worker.call(orders)

        return self.thread.submit(answer)

    def kill(self):
        self.dead = True
        self.awake.set()
        self.thread.shutdown()
        self.worker.close()


class PromptActor:
    """It answers at once, in the caller's thread, so that no scheduler has a say in a run."""

    def __init__(self, worker):
        self.worker, self.kill = worker, worker.close

    def call(self, orders):
        answer = Future()
        answer.set_result(self.worker.call(orders))
        return answer


class Unplaced:
    """An actor for which the cluster has no room."""

    def call(self, orders):
        return Future()

    def kill(self):
        pass


class Nodes:
    """Starts actors. `scene(n)` makes the scene of the nth player to be launched."""

    def __init__(self, scene, kind=ThreadActor):
        self.scene, self.scenes, self.actors, self.settings = scene, [], [], []
        self.kind, self.room = kind, True
        self.lock = threading.Lock()

    def start(self):
        if not self.room:
            return Unplaced()
        self.actors.append(self.kind(Worker(self.open_players)))
        return self.actors[-1]

    def open_players(self, settings):
        with self.lock:
            self.settings.append(settings)
            for _ in range(settings.num_envs):
                self.scenes.append(self.scene(len(self.scenes)))
            return NumberedPlayers(self.scenes[-settings.num_envs :], settings)

    def cluster(self, actors=2, num_envs=1, seed=1):
        settings = PlayerSettings("unused", num_envs=num_envs, seed=seed)
        return Cluster(self.start, actors, settings, QueueLimits())
