"""What needs an interpreter of its own: signals, exit, fork and the example."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PATIENCE

PREAMBLE = """
import asyncio, os, signal, sys, threading, homafab
signal.signal(signal.SIGINT, signal.default_int_handler)
here = ("127.0.0.1", 0)
"""


def run(script):
    command = [sys.executable, "-c", PREAMBLE + script]
    return subprocess.run(command, check=False, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(
    "call",
    ["homafab.Endpoint(here).call(peer, b'x')", "asyncio.run(homafab.AsyncEndpoint(here).call(peer, b'x'))"],
)
def test_ctrl_c_ends_a_call(server, call):
    command = [sys.executable, "-c", f"{PREAMBLE}peer = {server.address}\n{call}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            request = server.accept(timeout=PATIENCE)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=PATIENCE)[1].endswith("KeyboardInterrupt\n")
        finally:
            child.kill()
    assert request.wait_cancelled(PATIENCE)


@pytest.mark.parametrize("wait", ["accept()", "serve(bytes)"])
def test_ctrl_c_ends_a_server(wait):
    ended = run(f"""
threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
with homafab.Endpoint(here) as server:
    server.{wait}
""")
    assert ended.stderr.endswith("KeyboardInterrupt\n")


def test_the_interpreter_exits_amid_calls():
    ended = run("""
client, server, busy = homafab.Endpoint(here), homafab.Endpoint(here), threading.Event()
def call():
    while client.call(server.address, bytearray(100_000)):
        busy.set()
def answer():
    while request := server.accept():
        request.respond(request.payload)
for work in [call, call, answer]:
    threading.Thread(target=work, daemon=True).start()
busy.wait()
""")
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_forked_child_is_refused_its_parents_endpoint_and_can_open_its_own():
    ended = run("""
server = homafab.Endpoint(here)
if os.fork() == 0:
    try:
        server.accept()
    except RuntimeError as error:
        print(error)
    print(bytes(homafab.Endpoint(here).call(server.address, b"x")))
    sys.exit()
server.accept().respond(b"y")
sys.exit(os.wait()[1])
""")
    assert ended.stdout == "an endpoint does not survive fork(): open another in this process\nb'y'\n"
    assert ended.returncode == 0


def test_the_example_runs():
    example = Path(__file__).parent.parent / "examples/kv_cache.py"
    output = subprocess.check_output([sys.executable, example], text=True, timeout=PATIENCE)
    assert output == "put and got 500000 bytes\nNOT_FOUND: there is no block b'layer-01'\n"
