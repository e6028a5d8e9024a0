"""The ports that we serve, and their unary gRPC calls as objects that can be answered later.

The sockets are read and written by the thread that wants the calls. grpcio's server passes each
call between several threads, which costs more than all else in an exchange.
"""

import errno
import logging
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector

from bridge.errors import PlayerError, PortInUseError, ProtocolError
from bridge.link.http2 import MOST_CALLS, Connection
from bridge.wire.session import CLOSE

logger = logging.getLogger(__name__)
MESSAGE_LIMIT = 256 * 2**20
LOOPBACK = ("127.0.0.1", "::1", "localhost")
BACKGROUND_PERIOD = 0.05  # seconds
MOST_CLIENTS = 16  # on each port. One more takes the place of the oldest that has made no call
MOST_SOCKETS = 512 if sys.platform == "win32" else sys.maxsize  # that `select` can watch
_READ_BYTES = 1 << 18
_BACKGROUND_TURNS = 64  # in a row, or a socket that is always ready would lock the trainer out


@dataclass(eq=False)
class Client:
    link: socket.socket
    port: int  # ours
    connection: Connection
    is_connected: bool = True
    has_called: bool = False
    awaits: int = EVENT_READ  # or EVENT_WRITE: nothing more is read until it has taken all of ours


@dataclass(slots=True)
class Call:
    """A request whose sender waits for `answer`. Only the first answer counts."""

    client: Client
    request: bytes | None  # None if it was over `MESSAGE_LIMIT`
    answer: Callable[[bytes | str], None]  # a string fails the call, and goes in the sender's log


class Server:
    """Some ports, and one line of their calls. Each socket is registered with what serves it."""

    def __init__(self) -> None:
        self._selector = DefaultSelector()
        self._listeners = ExitStack()
        self._clients: list[Client] = []
        self._calls: deque[Call] = deque()
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._driving = threading.RLock()
        self._closed = threading.Event()
        self._thread = threading.Thread(
            target=self._serve_in_background, name="playbridge-link", daemon=True
        )

    def listen(self, host: str, port: int) -> int:
        """Serves `port`, or with 0 a free one, and returns it. Loopback is always served."""
        if not 0 <= port < 65536:
            raise PlayerError(f"There is no port {port}. Ports go from 1 to 65535.")
        for _ in range(1 if port else 20):  # one address's free port may be taken on another
            try:
                with self._driving:
                    return self._bind(_addresses(host), port)
            except OSError as error:
                # Windows denies access to a port that Hyper-V or WSL has reserved, or a program has
                # taken for itself alone.
                if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                    raise PlayerError(f"Can't listen on {host}: {error.strerror}.") from error
        raise PortInUseError(
            f"Port {port} is in use, perhaps by another trainer, or reserved. End that program, or "
            "choose another port: --editor-port for the editor; for builds, leave out --base-port."
        )

    def receive(self, timeout: float) -> Call | None:
        """The next call, if one comes within `timeout` seconds. Goodbyes come answered."""
        deadline = time.monotonic() + timeout
        with self._driving:
            while not self._calls and self._advance(timeout) and timeout:
                timeout = max(deadline - time.monotonic(), 0)
            return self._calls.popleft() if self._calls else None

    def close(self) -> None:
        """Lets answers go out, and frees the ports."""
        self._closed.set()
        if self._thread.ident:
            self._thread.join()
        deadline = time.monotonic() + 0.5
        while any(each.connection.is_answering for each in self._clients):
            if (left := deadline - time.monotonic()) <= 0 or not self._advance(left):
                break
        for client in self._clients.copy():
            self._hang_up(client)
        self._calls.clear()
        self._listeners.close()
        self._selector.close()

    def _bind(self, addresses: list[str], port: int) -> int:
        """Serves one port on every address, or on none."""
        with ExitStack() as opened:
            for address in addresses:
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                server = opened.enter_context(socket.create_server((address, port), family=family))
                server.setblocking(False)
                port = server.getsockname()[1]
                self._selector.register(server, EVENT_READ, partial(self._accept, server, port))
                opened.callback(self._selector.unregister, server)
            self._listeners.push(opened.pop_all())
        if not self._thread.ident:  # only now: Windows can't select among no sockets
            self._thread.start()
        return port

    def _serve_in_background(self) -> None:
        """Accepts connections and answers goodbyes while the trainer is busy elsewhere."""
        while not self._closed.wait(BACKGROUND_PERIOD):
            if self._driving.acquire(blocking=False):
                try:
                    for _ in range(_BACKGROUND_TURNS):
                        has_room = len(self._calls) <= MOST_CALLS * len(self._clients)
                        if not (has_room and self._advance(0)):
                            break
                finally:
                    self._driving.release()

    def _advance(self, timeout: float) -> bool:
        """Serves the sockets that are ready, unless none is within `timeout`."""
        ready = self._selector.select(timeout)
        for key, _ in ready:
            key.data()
        return bool(ready)

    def _accept(self, server: socket.socket, port: int) -> None:
        with suppress(OSError):  # it has left already
            link, _ = server.accept()
            link.setblocking(False)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_full = len(self._selector.get_map()) >= MOST_SOCKETS
            rivals = [each for each in self._clients if is_full or each.port == port]
            if is_full or len(rivals) >= MOST_CLIENTS:
                self._hang_up(min(rivals, key=lambda each: each.has_called))
            client = Client(link, port, Connection(MESSAGE_LIMIT))
            self._clients.append(client)
            self._selector.register(link, EVENT_READ, partial(self._serve, client))
            self._flush(client)

    def _serve(self, client: Client) -> None:
        try:
            if client.awaits == EVENT_READ:
                if not (size := client.link.recv_into(self._buffer)):
                    raise ConnectionError("it closed the connection")
                for stream, request in client.connection.receive(bytes(self._buffer[:size])):
                    call = Call(client, request, partial(self._answer, client, stream))
                    if request == CLOSE:  # the editor's Stop can't wait for the end of an update
                        call.answer(CLOSE)
                    self._calls.append(call)
                    client.has_called = True
            self._flush(client)
        except BlockingIOError:
            pass
        except (OSError, ProtocolError) as error:
            logger.debug("Port %d is done with a client: %s", client.port, error)
            self._hang_up(client)

    def _answer(self, client: Client, stream: int, outcome: bytes | str) -> None:
        with self._driving, suppress(OSError):  # the next read finds a client that has left
            if isinstance(outcome, bytes):
                client.connection.answer(stream, outcome)
            else:
                client.connection.refuse(stream, outcome)
            self._flush(client)

    def _flush(self, client: Client) -> None:
        if outgoing := client.connection.outgoing:
            with suppress(BlockingIOError):
                del outgoing[: client.link.send(outgoing)]
        if client.awaits != (awaits := EVENT_WRITE if outgoing else EVENT_READ):
            client.awaits = awaits
            self._selector.modify(client.link, awaits, partial(self._serve, client))

    def _hang_up(self, client: Client) -> None:
        if not client.is_connected:
            return
        client.is_connected = False
        self._clients.remove(client)
        client.connection.close()
        with client.link, suppress(OSError):
            self._selector.unregister(client.link)
            client.link.send(client.connection.outgoing)
            client.link.recv_into(self._buffer)  # or closing would reset, and lose what we sent


def _addresses(host: str) -> list[str]:
    """Unity dials `localhost`, which may mean either kind of loopback."""
    host = host.strip("[]")
    everywhere = host in ("0.0.0.0", "::")
    addresses = [] if everywhere or host in LOOPBACK else [host]
    addresses.append("0.0.0.0" if everywhere else "127.0.0.1")
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        addresses.append("::" if everywhere else "::1")
    return addresses
