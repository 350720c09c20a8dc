"""Calls and servers for asyncio."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Self, TypeVar
from weakref import WeakKeyDictionary

from . import _native
from ._common import GRACE, Address, BaseEndpoint, BaseRequest, fail_with
from ._status import Code, StatusError

if TYPE_CHECKING:
    from typing_extensions import Buffer

T = TypeVar("T")


class Waiters:
    """The tasks of one event loop that wait for operations. One file descriptor wakes the loop for them all."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.doorbell = _native.Doorbell()
        self.tokens = itertools.count()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.doorbell.fileno(), self.wake)

    def wake(self) -> None:
        for token in self.doorbell.take():
            future = self.futures.get(token)
            if future is not None and not future.done():
                future.set_result(None)


waiters_by_loop: WeakKeyDictionary[asyncio.AbstractEventLoop, Waiters] = WeakKeyDictionary()


async def finish(operation: _native.Operation[T]) -> T:
    """Awaits an operation's result. Cancelling the task cancels the operation."""
    loop = asyncio.get_running_loop()
    waiters = waiters_by_loop.get(loop) or waiters_by_loop.setdefault(loop, Waiters(loop))
    token = next(waiters.tokens)
    if operation.ring_at_end(waiters.doorbell, token):
        waiters.futures[token] = loop.create_future()
        try:
            await waiters.futures[token]
        except BaseException:
            operation.cancel()
            raise
        finally:
            del waiters.futures[token]
    return operation.result()


class AsyncRequest(BaseRequest):
    """A request that waits for its answer. If it is dropped with none, its client gets a `StatusError`."""

    async def respond(self, response: Buffer) -> None:
        """Hands the response to the endpoint. A writable buffer is copied, and a read-only one is not."""
        await finish(self._native.respond(response))

    async def fail(self, code: Code, message: str = "") -> None:
        """Makes the client's call raise `StatusError(code, message)`."""
        await finish(self._native.fail(code, message))

    async def wait_cancelled(self) -> bool:
        """Waits until the request is cancelled or answered. Returns `cancelled`."""
        with suppress(StatusError):
            await finish(self._native.settled())
        return self.cancelled


class AsyncEndpoint(BaseEndpoint):
    """One UDP port that calls any number of peers and serves any number of clients."""

    async def call(self, peer: Address, request: Buffer, *, timeout: float | None = None) -> memoryview:
        """Sends a request, which the server runs at most once. Returns the response, or raises `StatusError`.

        The request is not copied, so nothing may write to it until this returns. The server sees the `timeout`, and
        hears if the task is cancelled.
        """
        return await finish(self._native.call(peer, request, timeout))

    async def accept(self) -> AsyncRequest | None:
        """The next request, or None once the endpoint has closed. Cancelling it loses no request."""
        try:
            return AsyncRequest(await finish(self._native.accept()))
        except StatusError:
            return None

    async def serve(self, handler: Callable[[AsyncRequest], Awaitable[Buffer]], *, concurrency: int = 1024) -> None:
        """Answers each request with what `handler` returns or raises, until the endpoint closes.

        Each request has a task, which is cancelled if the request is.
        """
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, and not {concurrency}")
        # Requests past the limit stay in the endpoint, under its cap on memory.
        free = asyncio.Semaphore(concurrency)
        async with asyncio.TaskGroup() as tasks:
            while await free.acquire() and (request := await self.accept()):
                answering = tasks.create_task(answer(handler, request))
                answering.add_done_callback(lambda _: free.release())
                tasks.create_task(cancel_with(request, answering))

    async def close(self, grace: float = GRACE) -> None:
        """Refuses new work, waits up to `grace` seconds for what is in hand to be delivered, and frees the port."""
        try:
            with suppress(StatusError):
                await finish(self._native.drain(grace))
        finally:
            self._native.stop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


async def answer(handler: Callable[[AsyncRequest], Awaitable[Buffer]], request: AsyncRequest) -> None:
    try:
        sending = request._native.respond(await handler(request))
    except asyncio.CancelledError:
        fail_with(request, StatusError(Code.CANCELLED, "the handler was cancelled"))
        raise
    except Exception as error:  # noqa: BLE001 (fail_with logs it)
        fail_with(request, error)
        return
    # It fails only if the endpoint has closed.
    with suppress(StatusError):
        await finish(sending)


async def cancel_with(request: AsyncRequest, task: asyncio.Task[None]) -> None:
    if await request.wait_cancelled():
        task.cancel()
