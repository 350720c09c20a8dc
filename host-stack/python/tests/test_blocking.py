import ctypes
import errno
import os
import pickle
import sys
import threading
import time

import pytest
from conftest import LOOPBACK, PATIENCE
from homafab import Code, Endpoint, Key, StatusError


def echo(request):
    return request.payload


def status_of(function, *arguments, **keywords):
    with pytest.raises(StatusError) as raised:
        function(*arguments, **keywords)
    return raised.value


@pytest.mark.parametrize("size", [1, 1_500, 1_000_000])
def test_a_call_gets_its_response(client, serve, size):
    message = os.urandom(size)
    assert client.call(serve(echo), message) == message
    assert client.metrics()["calls_completed"] == 1


def test_threads_share_an_endpoint(client, serve, background):
    peer = serve(echo)
    calls = [background(client.call, peer, b"%d" % number) for number in range(200)]
    assert [int(bytes(call.result(PATIENCE))) for call in calls] == list(range(200))


def test_settings_reach_the_endpoint(bind, serve):
    settings = {"max_message": 3_000_000, "workers": 2, "rate": "10Gbit", "round_trip": 100e-6}
    client, message = bind(**settings), os.urandom(3_000_000)
    assert client.max_message == 3_000_000
    assert client.call(serve(echo, **settings), message) == message


@pytest.mark.parametrize("code", Code)
def test_a_handlers_status_reaches_the_client(client, serve, code):
    def refuse(request):
        raise StatusError(code, "nö")

    status = status_of(client.call, serve(refuse), b"x")
    assert status.code is code
    assert str(status) == f"{code.name}: nö"
    assert pickle.loads(pickle.dumps(status)).code is code


@pytest.mark.parametrize("handler", [lambda request: 1 / 0, lambda request: None, lambda request: b""])
def test_a_broken_handler_is_logged_and_its_client_told_no_more(client, serve, caplog, handler):
    assert str(status_of(client.call, serve(handler), b"x")) == "INTERNAL: the handler failed"
    assert caplog.records[0].exc_info


def test_the_server_sees_the_peer_and_the_deadline(client, server, background):
    for timeout in [None, 1_000]:
        call = background(client.call, server.address, b"x", timeout=timeout)
        request = server.accept(timeout=PATIENCE)
        assert request.peer == client.address
        assert request.time_remaining() == (timeout and pytest.approx(timeout, abs=PATIENCE))
        assert not request.wait_cancelled(0.01)
        request.respond(b"y")
        assert call.result(PATIENCE) == b"y"
        assert not request.cancelled


def test_a_deadline_ends_the_call_at_both_ends(client, server, background):
    call = background(client.call, server.address, b"x", timeout=0.5)
    request = server.accept(timeout=PATIENCE)
    assert call.exception(PATIENCE).code is Code.DEADLINE_EXCEEDED
    assert request.wait_cancelled(PATIENCE)


def test_a_request_that_is_dropped_fails_its_call(client, server, background):
    call = background(client.call, server.address, b"x")
    server.accept(timeout=PATIENCE)
    assert isinstance(call.exception(PATIENCE), StatusError)


def test_a_request_is_answered_once_and_a_bad_answer_does_not_count(client, server, background):
    call = background(client.call, server.address, b"x")
    request = server.accept(timeout=PATIENCE)
    with pytest.raises(ValueError, match="1 to 1000000 bytes, and not 0"):
        request.respond(b"")
    with pytest.raises(ValueError, match="no code 0"):
        request.fail(0)
    request.fail(Code.ABORTED)
    with pytest.raises(RuntimeError, match="has been answered"):
        request.respond(b"y")
    assert call.exception(PATIENCE).code is Code.ABORTED


def test_accept_times_out(server):
    with pytest.raises(TimeoutError):
        server.accept(timeout=0.01)


def test_a_handler_that_holds_the_gil_does_not_look_dead(client, serve):
    def hog(request):
        # PyDLL keeps the GIL. A peer that is silent for 3 s counts as dead.
        ctypes.PyDLL(None).usleep(3_500_000)
        return b"done"

    assert client.call(serve(hog), b"x") == b"done"


def test_closing_delivers_what_is_in_hand_and_frees_the_port(bind, client, server, background):
    call = background(client.call, server.address, b"x")
    request = server.accept(timeout=PATIENCE)
    closing = background(server.close, PATIENCE)
    time.sleep(0.1)
    assert not closing.done()
    request.respond(bytes(1_000_000))
    closing.result(PATIENCE)
    assert call.result(PATIENCE) == bytes(1_000_000)
    assert server.accept() is None
    assert status_of(server.call, client.address, b"x").code is Code.UNAVAILABLE
    assert bind(server.address).address == server.address


def test_closing_ends_whatever_waits(client, server, background):
    serving = background(client.serve, echo)
    call = background(client.call, server.address, b"x")
    request = server.accept(timeout=PATIENCE)
    client.close(0)
    assert call.exception(PATIENCE).code is Code.UNAVAILABLE
    assert serving.result(PATIENCE) is None
    server.close(0)
    assert request.wait_cancelled(PATIENCE)


def test_serve_keeps_to_its_threads(client, server, background):
    gate, started = threading.Event(), threading.Semaphore(0)

    def wait(request):
        started.release()
        gate.wait(PATIENCE)
        return b"y"

    background(server.serve, wait, threads=2)
    calls = [background(client.call, server.address, b"x") for _ in range(3)]
    assert [started.acquire(timeout=limit) for limit in [PATIENCE, PATIENCE, 0.1]] == [True, True, False]
    gate.set()
    assert [call.result(PATIENCE) for call in calls] == [b"y"] * 3


def test_only_the_same_key_is_served(bind, serve, tmp_path):
    secret = b"0123456789abcdef" * 2
    (tmp_path / "key").write_bytes(secret)
    peer = serve(echo, key=Key.read(tmp_path / "key"))
    assert bind(key=Key(secret)).call(peer, b"x") == b"x"
    for key in [None, Key(bytes(32))]:
        assert status_of(bind(key=key).call, peer, b"x").code is Code.UNAUTHENTICATED


def test_a_bad_key_is_refused(tmp_path):
    with pytest.raises(ValueError, match="32"):
        Key(b"short")
    with pytest.raises(FileNotFoundError, match="missing"):
        Key.read(tmp_path / "missing")


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"address": ("localhost", 0)}, "not an IP address"),
        ({"rate": "fast"}, "fast"),
        ({"round_trip": -1}, "round_trip"),
        ({"max_message": 0}, "max_message"),
        ({"workers": 0}, "workers"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Endpoint(**{"address": LOOPBACK, **settings})


@pytest.mark.parametrize("timeout", [-1, float("nan"), float("inf"), sys.float_info.max])
def test_a_bad_timeout_is_refused(client, server, timeout):
    with pytest.raises(ValueError, match="timeout"):
        client.call(server.address, b"x", timeout=timeout)


def test_a_very_long_timeout_is_none(client, serve):
    assert client.call(serve(echo), b"x", timeout=1e19) == b"x"


def test_a_port_in_use_is_an_oserror(server):
    with pytest.raises(OSError) as raised:
        Endpoint(server.address)
    assert raised.value.errno == errno.EADDRINUSE
