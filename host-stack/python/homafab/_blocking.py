"""Calls and servers that block. They release the GIL, and any number of threads may share an endpoint."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Self, TypeVar

from . import _native
from ._common import GRACE, Address, BaseEndpoint, BaseRequest, fail_with
from ._status import Code, StatusError

if TYPE_CHECKING:
    from typing_extensions import Buffer

T = TypeVar("T")

# Python runs signal handlers only between bytecodes, so this is the longest that Ctrl-C waits.
SIGNAL_INTERVAL = 0.05


def finish(operation: _native.Operation[T], timeout: float | None = None) -> T:
    """Blocks for an operation's result. An exception, such as KeyboardInterrupt or TimeoutError, cancels it."""
    try:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not operation.wait(max(0.0, min(SIGNAL_INTERVAL, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"nothing came within {timeout} s")
    except BaseException:
        operation.cancel()
        raise
    return operation.result()


class Request(BaseRequest):
    """A request that waits for its answer. If it is dropped with none, its client gets a `StatusError`."""

    def respond(self, response: Buffer) -> None:
        """Hands the response to the endpoint. A writable buffer is copied, and a read-only one is not."""
        finish(self._native.respond(response))

    def fail(self, code: Code, message: str = "") -> None:
        """Makes the client's call raise `StatusError(code, message)`."""
        finish(self._native.fail(code, message))

    def wait_cancelled(self, timeout: float | None = None) -> bool:
        """Waits until the request is cancelled or answered, or for `timeout` seconds. Returns `cancelled`."""
        with suppress(TimeoutError, StatusError):
            finish(self._native.settled(), timeout)
        return self.cancelled


class Endpoint(BaseEndpoint):
    """One UDP port that calls any number of peers and serves any number of clients."""

    def call(self, peer: Address, request: Buffer, *, timeout: float | None = None) -> memoryview:
        """Sends a request, which the server runs at most once. Returns the response, or raises `StatusError`.

        The request is not copied, so nothing may write to it until this returns. The server sees the `timeout`.
        """
        return finish(self._native.call(peer, request, timeout))

    def accept(self, *, timeout: float | None = None) -> Request | None:
        """The next request, or None once the endpoint has closed. After `timeout` seconds it raises TimeoutError."""
        try:
            return Request(finish(self._native.accept(), timeout))
        except StatusError:
            return None

    def serve(self, handler: Callable[[Request], Buffer], *, threads: int = 8) -> None:
        """Answers each request with what `handler` returns or raises, on a pool of threads, until the endpoint closes."""
        # Requests that no thread is free for stay in the endpoint, under its cap on memory.
        free = threading.Semaphore(threads)
        with ThreadPoolExecutor(threads, thread_name_prefix="homafab-handler") as pool:
            while free.acquire() and (request := self.accept()):
                pool.submit(answer, handler, request).add_done_callback(lambda _: free.release())

    def close(self, grace: float = GRACE) -> None:
        """Refuses new work, waits up to `grace` seconds for what is in hand to be delivered, and frees the port."""
        try:
            with suppress(StatusError):
                finish(self._native.drain(grace))
        finally:
            self._native.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def answer(handler: Callable[[Request], Buffer], request: Request) -> None:
    try:
        sending = request._native.respond(handler(request))
    except Exception as error:  # noqa: BLE001 (fail_with logs it)
        fail_with(request, error)
        return
    # It fails only if the endpoint has closed.
    with suppress(StatusError):
        finish(sending)
