"""A game in this process whose every move the test makes, and ways to drive a pool."""

import ctypes
import socket
import sys
import time
from contextlib import suppress

import grpc
import numpy as np
import psutil
import pytest

from bridge.players import Report
from bridge.sim import messages
from bridge.sim.scene import agent_list
from bridge.specs import BehaviorSpec, SensorSpec
from bridge.steps import Actions
from bridge.wire import METHOD
from bridge.wire import unity_pb2 as pb
from bridge.wire.side_channels import unpack

SPEC = BehaviorSpec("Walker", (SensorSpec("eyes", (3,)),), continuous_size=2)
PATIENCE = 120  # seconds; only a failing test waits so long
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's shell or signals")
ON_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")


class Game:
    """Sends without blocking, so that one thread can be both the game and the trainer."""

    def __init__(self, pool, player=0, spec=SPEC, host="127.0.0.1"):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self.channel = grpc.insecure_channel(f"{host}:{pool.ports[player]}", options)
        self.pool, self.spec, self.encoder = pool, spec, messages.ReportEncoder()
        self.events = []  # what the pool gave while we waited for answers

    def send(self, message):
        request = message if isinstance(message, bytes) else message.SerializeToString()
        self.pending = self.channel.unary_unary(METHOD).future(request)

    def answer(self):
        return pb.Message.FromString(self.pending.result(PATIENCE))

    def exchange(self, message):
        """For messages that the pool answers by itself."""
        self.send(message)
        wait_until(self.pending.done, lambda: self.events.extend(self.pool.poll(0.002)))
        return self.answer()

    def connect(self):
        self.welcome = self.exchange(messages.hello("Game")).input.initialization
        self.first = self.exchange(messages.READY).input.step
        return self

    def report(self, side_channel=b"", value=0):
        observations = [np.full((1, *each.shape), value, each.dtype) for each in self.spec.sensors]
        self.send(self.encoder.report([agent_list(self.spec, observations)], side_channel))

    def step(self, side_channel=b""):
        """Reports, has the pool reply with zeros, and returns the reply."""
        self.report(side_channel)
        self.events += play_until(self.pool, lambda events: reports(events))
        return self.answer().input.step


def frames(step):
    return unpack(step.side_channel)


def wait_until(condition, meanwhile=lambda: time.sleep(0.01)):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        meanwhile()


def reports(events, player=None):
    return [each for each in events if isinstance(each, Report) and player in (None, each.player)]


def breaks(events):
    return [tuple(each) for each in events if not isinstance(each, Report)]


def play_until(pool, condition):
    """Answers every report with zeros until `condition(events)`, and returns the events."""
    events = []

    def serve():
        batch = pool.poll(0.05)
        events.extend(batch)
        for report in reports(batch):
            pool.reply(report.player, [Actions()] * len(report.lists))

    wait_until(lambda: condition(events), serve)
    return events


def failure_of(pool, kind):
    with pytest.raises(kind) as caught:
        play_until(pool, lambda _: False)
    return str(caught.value)


def script(path, body):
    """A build that is a shell script."""
    path.write_text(f"#!/bin/sh\n{body}\n", encoding="utf-8")
    path.chmod(0o755)
    return str(path)


def python_build(path, body):
    """A build for any system. `sys` and `time` are imported."""
    path = path.with_name(f"{path.name}.py")
    path.write_text(f"import sys, time\n{body}\n", encoding="utf-8")
    return str(path)


def pids(pool):
    """The process that each build runs in at present."""
    return {number: player.build.process.pid for number, player in pool._players.items()}


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def lists_sockets():
    """Wine 8 doesn't tell which process has a socket, even a plain one."""
    with socket.create_server(("127.0.0.1", 0)):
        return bool(psutil.Process().net_connections("tcp"))


needs_socket_list = pytest.mark.skipif(
    not lists_sockets(), reason="Wine lists no process's sockets"
)


def has_ipv6():
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False
