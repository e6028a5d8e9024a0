"""The only module that imports Ray: joining or starting a cluster, and placing workers on it."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import grpc

from bridge.errors import InputError, PlaybridgeError, importing_extra
from bridge.link.server import LOOPBACK
from trainers.cluster.source import FLIGHT_BYTES
from trainers.cluster.worker import Worker

with importing_extra("Ray", "--ray-address"):
    import ray

CONNECT_SECONDS = 10.0


class RayWorker:
    """Implements `Remote`. It takes one of Ray's CPUs, and waits for one if none is free.

    Any other `kind` of worker has the same `call`, from bytes to bytes.
    """

    def __init__(self, kind: type = Worker) -> None:
        self._actor = _actor_class(kind).remote()

    def call(self, orders: bytes) -> Future[bytes]:
        answer: Future[bytes] = self._actor.call.remote(orders).future()
        return answer

    def kill(self) -> None:
        ray.kill(self._actor)


@cache
def _actor_class(kind: type) -> Any:
    return ray.remote(  # type: ignore[call-overload]
        num_cpus=1,
        scheduling_strategy="SPREAD",
        max_restarts=0,  # Ray would restart it with no state
        enable_task_events=False,  # or the cluster keeps a record of every call
        # Ray would kill an actor's children, among them the guard that ends a build's own children.
        runtime_env={"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}},
    )(kind)


def cluster_cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


@contextmanager
def connect(address: str, actors: int) -> Iterator[None]:
    """Joins a cluster that has room for `actors`. With `local`, it starts one."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _init(address, actors)
        elif address != "auto":
            raise InputError("This program has joined Ray already. To train there, give `auto`.")
        if (cpus := cluster_cpus()) < actors:
            raise InputError(
                f"--actors {actors} needs as many of Ray's CPUs, and the cluster has {cpus}. "
                "Add nodes, start them with a higher --num-cpus, or lower --actors."
            )
        yield


@contextmanager
def private() -> Iterator[None]:
    """Any Ray node that starts in here listens on loopback, and contacts nothing outside.

    Left alone, a node finds its address by routing to a public DNS server. And even with the
    dashboard and usage statistics off, a head starts an API server that asks the clouds' metadata
    addresses where it is. Ray has no option against that, and we need neither it nor the
    autoscaler.
    """
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, variables),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.node.Node.start_monitor"),
    ):
        yield


def private_node(cpus: int) -> dict[str, Any]:
    """The options of such a node. A TPU, once found, would be looked up in the metadata too."""
    return {
        "num_cpus": cpus,
        "num_gpus": 0,
        "resources": {"TPU": 0},
        "include_dashboard": False,
        "object_store_memory": 4 * FLIGHT_BYTES,
    }


def _init(address: str, actors: int) -> None:
    address = _own_cluster() if address == "auto" else address
    with ExitStack() as stack:
        # Ray installs a handler that exits at once, where ours saves the run first.
        ours = signal.getsignal(signal.SIGTERM)
        if ours is not None and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, ours)
        if address == "local" or _reach(address) in LOOPBACK:
            stack.enter_context(private())
        options = private_node(actors) if address == "local" else {}
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:  # Ray's failures to connect have no common base
            reason = str(error.__cause__ or error).strip()[:500]
            if address == "local":
                raise PlaybridgeError(f"Ray didn't start: {reason}") from error
            raise PlaybridgeError(
                f"Can't join Ray at {address}: {reason}\nTrain on one of the cluster's machines, "
                "after `ray start`, with the same versions of Ray and Python."
            ) from error


def _own_cluster() -> str:
    """What Ray takes `auto` for, which may be the address of a cluster that has since died."""
    from ray._private.services import get_ray_address_from_environment

    try:
        return str(get_ray_address_from_environment("auto", None))
    except ConnectionError as error:
        raise PlaybridgeError(
            "No Ray is running on this machine. Run `ray start`, or use --ray-address local."
        ) from error


def _reach(address: str) -> str:
    """The host, once a gRPC server has answered there. Ray itself would try for minutes."""
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(
            f"--ray-address {address} should be `local`, `auto`, or the HOST:PORT that "
            "`ray start --head` printed."
        )
    host = host.strip("[]")
    cure = "Check the address that `ray start --head` printed, and any firewall on the way."
    try:
        socket.create_connection((host, int(port)), CONNECT_SECONDS).close()
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
                grpc.channel_ready_future(channel).result(CONNECT_SECONDS)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise PlaybridgeError(f"Can't reach Ray at {address}: {reason}. {cure}") from error
    except grpc.FutureTimeoutError as error:
        raise PlaybridgeError(f"What listens at {address} isn't Ray. {cure}") from error
    return host
