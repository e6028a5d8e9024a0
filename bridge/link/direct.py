"""The same transport on grpcio's completion queue, driven by the thread that wants the calls.

The public server passes each call between threads several times, which doubles its cost, and an
answer can't leave until the trainer lets go of the interpreter lock. This layer of grpcio is
private, so `bridge.link.server` tries it out before relying on it.
"""

import threading
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

from bridge.link.transport import OPTIONS, Call
from bridge.wire import METHOD

core: Any = import_module("grpc._cython.cygrpc")
STAND_IN_PERIOD = 0.05  # seconds


class DirectTransport:
    """Each operation that we start is tagged with the function that takes its result."""

    def __init__(self) -> None:
        self._queue = core.CompletionQueue()
        self._servers: list[Any] = []
        self._calls: deque[Call] = deque()
        self._driving = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._stand_in, name="playbridge-link", daemon=True)
        self._thread.start()

    def listen(self, hosts: Sequence[str], port: int) -> bool:
        server = core.Server(tuple((name.encode(), value) for name, value in OPTIONS), False)
        server.register_completion_queue(self._queue)
        bound = all(server.add_http2_port(f"{host}:{port}".encode()) for host in hosts)
        server.start()  # only a server that has run gives its ports back
        with self._driving:
            if bound:
                self._servers.append(server)
                self._expect_call(server, port)
            else:
                self._stop([server])
        return bound

    def receive(self, timeout: float) -> Call | None:
        deadline = time.time() + timeout if timeout else 0  # even "now" would sleep a millisecond
        with self._driving:
            while not self._calls and self._advance(deadline):
                pass
            return self._calls.popleft() if self._calls else None

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        with self._driving:
            self._calls.clear()
            self._stop(self._servers)
            self._servers.clear()
            while self._advance(0):
                pass

    def _stand_in(self) -> None:
        """Accepts connections and answers goodbyes while the trainer is busy elsewhere."""
        while not self._closed.wait(STAND_IN_PERIOD):
            if self._driving.acquire(blocking=False):
                try:
                    while len(self._calls) < 16 * len(self._servers) and self._advance(0):
                        pass
                finally:
                    self._driving.release()

    def _advance(self, deadline: float) -> bool:
        """Takes the result of one operation, unless none ends before `deadline`."""
        event = self._queue.poll(deadline)
        if event.tag is None:
            return False
        event.tag(event)
        return True

    def _expect_call(self, server: Any, port: int) -> None:
        server.request_call(self._queue, self._queue, partial(self._on_call, server, port))

    def _on_call(self, server: Any, port: int, event: Any) -> None:
        if not event.success or self._closed.is_set():
            return
        self._expect_call(server, port)
        if event.call_details.method != METHOD.encode():
            self._send(event.call, "This port serves ML-Agents players only.")
            return
        call = Call(port, event.call.peer().decode(), None, partial(self._send, event.call))
        operations = (core.ReceiveMessageOperation(0),)
        event.call.start_server_batch(operations, partial(self._on_request, call))

    def _on_request(self, call: Call, event: Any) -> None:
        call.request = event.batch_operations[0].message()
        call.answer_if_goodbye()
        self._calls.append(call)

    def _send(self, rpc: Any, outcome: bytes | str) -> None:
        if self._closed.is_set():
            return
        operations = [core.SendInitialMetadataOperation(None, 0)]
        if isinstance(outcome, bytes):
            operations.append(core.SendMessageOperation(outcome, 0))
            code, details = core.StatusCode.ok, b""
        else:
            code, details = core.StatusCode.failed_precondition, outcome.encode()
        operations.append(core.SendStatusFromServerOperation(None, code, details, 0))
        operations.append(core.ReceiveCloseOnServerOperation(0))
        rpc.start_server_batch(operations, lambda _: None)

    def _stop(self, servers: Sequence[Any]) -> None:
        """Gently at first: answers get out, and clients see no error to log."""
        stopped: list[Any] = []
        for server in servers:
            server.shutdown(self._queue, stopped.append)
        for patience in (0.5, 2):
            deadline = time.time() + patience
            while len(stopped) < len(servers) and self._advance(deadline):
                pass
            for server in servers:
                server.cancel_all_calls()
