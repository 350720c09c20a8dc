import array
import gc
import mmap

import pytest
from conftest import PATIENCE


def mapped():
    memory = mmap.mmap(-1, 4_096)
    memory[:5] = b"hello"
    return memory


@pytest.mark.parametrize(
    "buffer",
    [
        bytearray(b"hello"),
        memoryview(b"a slice")[2:],
        array.array("d", [1.5, 2.5]),
        memoryview(bytes(range(24))).cast("I", [2, 3]),
        mapped(),
    ],
)
def test_any_contiguous_buffer_goes_as_its_bytes(client, serve, buffer):
    peer = serve(lambda request: buffer if request.payload == bytes(buffer) else b"wrong")
    assert client.call(peer, buffer) == bytes(buffer)


@pytest.mark.parametrize(
    "buffer, error, cause",
    [
        ("text", TypeError, "bytes-like"),
        (b"", ValueError, "and not 0"),
        (bytes(1_000_001), ValueError, "and not 1000001"),
        (memoryview(b"strided")[::2], ValueError, "contiguous"),
    ],
    ids=["text", "empty", "long", "strided"],
)
def test_other_things_are_refused(client, server, buffer, error, cause):
    with pytest.raises(error, match=cause):
        client.call(server.address, buffer)


def test_a_request_is_borrowed_until_its_call_returns(client, server, background):
    buffer = bytearray(100_000)
    call = background(client.call, server.address, buffer)
    request = server.accept(timeout=PATIENCE)
    # Had it been copied, it could be resized.
    with pytest.raises(BufferError):
        buffer.clear()
    request.respond(b"y")
    call.result(PATIENCE)
    buffer.clear()


def test_a_writable_response_may_be_filled_again_at_once(client, server, background):
    call = background(client.call, server.address, b"x")
    buffer = bytearray(b"a" * 1_000_000)
    server.accept(timeout=PATIENCE).respond(buffer)
    buffer[:] = b"b"
    assert call.result(PATIENCE) == b"a" * 1_000_000


def test_a_read_only_response_is_borrowed_until_it_has_been_delivered(bind, client, background):
    # At this rate the response takes 0.8 s, and so is still on its way below.
    server = bind(rate="10Mbit")
    call = background(client.call, server.address, b"x")
    buffer = bytearray(1_000_000)
    server.accept(timeout=PATIENCE).respond(memoryview(buffer).toreadonly())
    with pytest.raises(BufferError):
        buffer.clear()
    assert call.result(PATIENCE) == bytes(1_000_000)
    server.close(PATIENCE)
    buffer.clear()


def test_a_message_that_arrives_is_a_read_only_view_that_outlives_its_endpoint(client, serve):
    response = client.call(serve(lambda request: request.payload), b"hello")
    assert response.readonly
    assert not isinstance(response.obj, bytes | bytearray)
    tail = response[1:]
    del response
    client.close()
    gc.collect()
    assert tail == b"ello"
