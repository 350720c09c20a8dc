import asyncio
import functools
import os
import time

import pytest
from conftest import LOOPBACK, PATIENCE
from homafab import AsyncEndpoint, Code, StatusError


def with_endpoints(test):
    """Runs a test in an event loop of its own, with a client and a server."""

    async def run():
        client, server = AsyncEndpoint(LOOPBACK), AsyncEndpoint(LOOPBACK)
        try:
            await asyncio.wait_for(test(client, server), PATIENCE)
        finally:
            await asyncio.gather(client.close(0), server.close(0))

    return lambda: asyncio.run(run(), debug=True)


async def stall(started, cancelled, request):
    started.set()
    try:
        await asyncio.Future()
    finally:
        cancelled.set()


@with_endpoints
async def test_many_calls_run_at_once(client, server):
    everyone = asyncio.Barrier(100)

    async def meet(request):
        await everyone.wait()
        return request.payload

    serving = asyncio.create_task(server.serve(meet))
    messages = [os.urandom(1 + 500 * index) for index in range(100)]
    assert await asyncio.gather(*(client.call(server.address, message) for message in messages)) == messages
    await server.close()
    await serving


@with_endpoints
async def test_exceptions_become_statuses_and_the_server_goes_on(client, server):
    async def handle(request):
        match bytes(request.payload):
            case b"status":
                raise StatusError(Code.NOT_FOUND, "gone")
            case b"bug":
                raise KeyError("secret")
            case b"cancel":
                raise asyncio.CancelledError
            case b"twice":
                await request.fail(Code.ABORTED)
        return b"fine"

    asyncio.create_task(server.serve(handle))
    for message, expected in [
        (b"status", "NOT_FOUND: gone"),
        (b"bug", "INTERNAL: the handler failed"),
        (b"cancel", "CANCELLED: the handler was cancelled"),
        (b"twice", "ABORTED"),
    ]:
        with pytest.raises(StatusError) as raised:
            await client.call(server.address, message)
        assert str(raised.value) == expected
    assert await client.call(server.address, b"x") == b"fine"


@with_endpoints
async def test_cancelling_a_call_cancels_its_handler_and_frees_its_buffer(client, server):
    started, cancelled, buffer = asyncio.Event(), asyncio.Event(), bytearray(100_000)
    asyncio.create_task(server.serve(functools.partial(stall, started, cancelled)))
    call = asyncio.create_task(client.call(server.address, buffer))
    await started.wait()
    call.cancel()
    await asyncio.wait([call])
    buffer.clear()
    await cancelled.wait()


@with_endpoints
async def test_a_deadline_cancels_the_handler(client, server):
    started, cancelled = asyncio.Event(), asyncio.Event()
    asyncio.create_task(server.serve(functools.partial(stall, started, cancelled)))
    with pytest.raises(StatusError) as raised:
        await client.call(server.address, b"x", timeout=0.5)
    assert raised.value.code is Code.DEADLINE_EXCEEDED
    await cancelled.wait()


@with_endpoints
async def test_an_accept_that_is_cancelled_too_late_loses_no_request(client, server):
    accepting = asyncio.create_task(server.accept())
    call = asyncio.create_task(client.call(server.address, b"x"))
    await asyncio.sleep(0)
    # The loop does not run, so the request is taken and not yet handed over.
    while server.metrics()["requests_accepted"] == 0:
        time.sleep(0.001)  # noqa: ASYNC251
    accepting.cancel()
    request = await server.accept()
    await request.respond(b"y")
    assert await call == b"y"
    assert accepting.cancelled()


@with_endpoints
async def test_closing_lets_a_handler_finish(client, server):
    started = asyncio.Event()

    async def slow(request):
        started.set()
        await asyncio.sleep(0.1)
        return b"done"

    serving = asyncio.create_task(server.serve(slow))
    call = asyncio.create_task(client.call(server.address, b"x"))
    await started.wait()
    await server.close(PATIENCE)
    assert await call == b"done"
    await serving


@with_endpoints
async def test_closing_cancels_a_handler_that_outlasts_the_grace(client, server):
    started, cancelled = asyncio.Event(), asyncio.Event()
    serving = asyncio.create_task(server.serve(functools.partial(stall, started, cancelled)))
    call = asyncio.create_task(client.call(server.address, b"x"))
    await started.wait()
    await server.close(0.05)
    await serving
    assert cancelled.is_set()
    with pytest.raises(StatusError):
        await call


def test_an_endpoint_serves_one_event_loop_after_another(serve):
    client, peer = AsyncEndpoint(LOOPBACK), serve(lambda request: request.payload)
    for message in [b"one", b"two"]:
        assert asyncio.run(client.call(peer, message)) == message
    asyncio.run(client.close())
