"""Switches that run `homafab switch`, and are programmed once all of them have started."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from typing import Any

from mininet.link import Intf
from mininet.log import info
from mininet.node import Switch
from mininet.util import natural

FIRST_PORT = 9559
LOG_LINES = 200
DPCTL_USAGE = """These are P4 switches, with no OpenFlow. dpctl has:
  show                  where P4Runtime is served, and the ports
  dump-flows [TABLE..]  the entries of the P4 tables
  dump-ports            the kernel's counters for each port
  log                   the latest lines of the switch's log
"""


def far_end(interface: Intf) -> Intf:
    link = interface.link
    return link.intf2 if link.intf1 is interface else link.intf1


class Process:
    """A `homafab switch` that has started to answer. It ends with this program at the latest."""

    def __init__(self, name: str, homafab: str, arguments: Sequence[str]) -> None:
        # In a session of its own it is spared the Ctrl-C that stops a command at the prompt.
        self.child = subprocess.Popen(
            [homafab, "switch", "--until-eof", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.log: collections.deque[str] = collections.deque(maxlen=LOG_LINES)
        for line in self.child.stderr or ():
            self.log.append(line)
            if announced := re.search(r"serves P4Runtime on (\S+:\d+)", line):
                self.address = announced.group(1)
                # A pipe that nobody reads fills up, and the switch would stop at its next line.
                self.reader = threading.Thread(target=self.keep_log, daemon=True)
                self.reader.start()
                return
        self.child.communicate()
        raise RuntimeError(f"{name} cannot start: {''.join(self.log).strip()}")

    def keep_log(self) -> None:
        for line in self.child.stderr or ():
            self.log.append(line)

    def close(self) -> None:
        if self.child.stdin is not None:
            self.child.stdin.close()
        self.child.wait()
        self.reader.join()


class EmbeddedSwitch(Switch):
    """Homa Fabric's own P4 switch.

    The nth switch by name is P4Runtime device n, on 127.0.0.1 at port 9558 + n.

    rate: of each link to a host
    uplink: of each link to a switch; the default is `rate`
    buffer: what each port's queues share
    sizes: w1 to w5 or a file, for the cutoffs; None leaves the switch with no program
    program: a folder that `p4src/compile` wrote; the default is the built-in program
    homafab: the binary; the default is $HOMAFAB, or the one on PATH
    """

    def __init__(
        self,
        name: str,
        rate: str = "100Mbit",
        uplink: str | None = None,
        buffer: str = "256KiB",
        sizes: str | None = "w4",
        program: str | None = None,
        homafab: str | None = None,
        **params: Any,
    ) -> None:
        binary = shutil.which(homafab or os.environ.get("HOMAFAB", "homafab"))
        if binary is None:
            raise FileNotFoundError("homafab is not on PATH: install it, or set HOMAFAB to where it is")
        if params.get("inNamespace"):
            raise ValueError("these switches are programmed over loopback, so they cannot be in namespaces")
        # These switches have no datapath id, but Mininet wants one for a name without digits.
        super().__init__(name, **{"dpid": "1", **params})
        self.homafab = os.path.abspath(binary)
        self.rate, self.uplink, self.buffer = str(rate), str(uplink or rate), str(buffer)
        self.sizes, self.program = sizes, program
        self.running: Process | None = None
        # The switches that were first started together, in the order of their numbers.
        self.fabric: Sequence[EmbeddedSwitch] = ()

    @property
    def process(self) -> subprocess.Popen[str] | None:
        return self.running.child if self.running else None

    def cabled(self) -> list[tuple[int, Intf]]:
        return [(port, interface) for port, interface in sorted(self.intfs.items()) if interface.link]

    def arguments(self, number: int) -> list[str]:
        """What `homafab switch` gets besides its interfaces."""
        trunks = [port for port, interface in self.cabled() if isinstance(far_end(interface).node, Switch)]
        return [
            f"--device-id={number + 1}",
            f"--grpc-addr=127.0.0.1:{FIRST_PORT + number}",
            f"--rate={self.rate}",
            f"--buffer={self.buffer}",
            "--overhead=24",
            *(f"--port-rate={port}={self.uplink}" for port in trunks),
        ]

    def push_arguments(self) -> list[str]:
        """What `homafab cutoffs push` gets besides its targets."""
        return [f"--program={self.program}"] if self.program else []

    def start(self, controllers: Sequence[object]) -> None:
        """The first time, `batchStartup` does the rest. After a `stop` the switch comes back as from a reboot."""
        if self.process is not None and self.process.poll() is None:
            return
        for _, interface in self.cabled():
            # So that tcpdump and the hosts' counters show the frames that a wire would carry.
            far = far_end(interface)
            far.node.cmd("ethtool", "-K", far.name, "tx off tso off gso off")
            self.cmd("sysctl", "-qw", f"net.ipv6.conf.{interface.name}.disable_ipv6=1")
        if self.fabric:
            self.restart()

    def launch(self, number: int) -> None:
        """Starts the process, and waits until it answers."""
        interfaces = [f"--interface={port}@{interface.name}" for port, interface in self.cabled()]
        self.running = Process(self.name, self.homafab, [*interfaces, *self.arguments(number)])

    def restart(self) -> None:
        """Starts this switch anew and programs it, and leaves the others as they are."""
        self.stop(deleteIntfs=False)
        self.launch(self.fabric.index(self))
        if self.fabric[0].sizes is None:
            return
        # A push goes to a whole fabric. The others may be stopped, or hold the user's own entries, so their part of it
        # goes to stand-ins with no ports.
        with contextlib.ExitStack() as stand_ins:
            targets = []
            for number, switch in enumerate(self.fabric):
                process = self.running if switch is self else None
                if process is None:
                    arguments = [f"--device-id={number + 1}", "--grpc-addr=127.0.0.1:0"]
                    process = Process(f"a stand-in for {switch.name}", self.homafab, arguments)
                    stand_ins.callback(process.close)
                targets.append(process.address)
            push(self.fabric, targets)

    @classmethod
    def batchStartup(cls, switches: Sequence[EmbeddedSwitch]) -> Sequence[EmbeddedSwitch]:
        fabric = sorted(switches, key=lambda switch: natural(switch.name))
        for number, switch in enumerate(fabric):
            switch.fabric = fabric
            if switch.running is None:
                switch.launch(number)
        if (sizes := fabric[0].sizes) is not None:
            push(fabric, [f"127.0.0.1:{FIRST_PORT}"])
            info(f"\n*** Pushed routes and the cutoffs of {sizes}; P4Runtime is on 127.0.0.1:{FIRST_PORT} and up")
        return switches

    def stop(self, deleteIntfs: bool = True) -> None:
        if self.running is not None:
            self.running.close()
            self.running = None
        super().stop(deleteIntfs)

    def dpctl(self, command: str = "", *arguments: str) -> str:
        """Answers the prompt's `dpctl` with the nearest that a P4 switch has."""
        if command == "dump-ports":
            return "".join(run("ip", "-stats", "link", "show", "dev", interface.name) for _, interface in self.cabled())
        if command not in ("show", "dump-flows", "log"):
            return DPCTL_USAGE
        if self.running is None:
            return f"{self.name} is stopped\n"
        if command == "log":
            return "".join(self.running.log.copy())
        address, device = self.running.address, self.fabric.index(self) + 1
        if command == "dump-flows":
            return run(self.homafab, "tables", f"--target={address}", f"--device-id={device}", *arguments)
        lines = [f"P4Runtime device {device} on {address}\n"]
        for port, interface in self.cabled():
            state = "up" if "LOWER_UP" in run("ip", "link", "show", "dev", interface.name) else "down"
            lines.append(f"  port {port}: {interface.name} to {far_end(interface).name}, {state}\n")
        return "".join(lines)


class Bmv2Switch(EmbeddedSwitch):
    """Stock `simple_switch_grpc` from PATH, with the kernel's strict-priority shaper as its links.

    It takes the same parameters. ECN comes from a virtual queue that drains at `rate` on every port.
    """

    def __init__(self, name: str, rate: str = "20Mbit", **params: Any) -> None:
        super().__init__(name, rate=rate, **params)

    def arguments(self, number: int) -> list[str]:
        return ["--bmv2", *super().arguments(number)]

    def push_arguments(self) -> list[str]:
        return [f"--virtual-queue={self.rate}", f"--buffer={self.buffer}", *super().push_arguments()]


def run(*command: str) -> str:
    """What a command prints, errors included."""
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout


def push(fabric: Sequence[EmbeddedSwitch], targets: Sequence[str]) -> None:
    """Gives each target its switch's routes, and the program and the cutoffs that the first switch asks for."""
    first = fabric[0]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(describe(fabric), file)
        file.flush()
        places = [f"--topology={file.name}", "--device-id=1", *(f"--target={target}" for target in targets)]
        command = [first.homafab, "cutoffs", "push", *places, *first.push_arguments(), "--", str(first.sizes)]
        pushed = subprocess.run(command, capture_output=True, text=True, check=False)
    if pushed.returncode != 0:
        raise RuntimeError(f"the switches could not be programmed: {pushed.stderr.strip()}")


def describe(switches: Sequence[EmbeddedSwitch]) -> dict[str, object]:
    """The network, in the format of p4lang/tutorials' topology.json."""
    hosts, links = {}, []
    for switch in switches:
        for port, interface in switch.cabled():
            far, near = far_end(interface), f"{switch.name}-p{port}"
            if not isinstance(far.node, Switch):
                hosts[far.name] = {"ip": far.IP(), "mac": far.MAC()}
                links.append([far.name, near])
            elif interface is interface.link.intf1:
                links.append([near, f"{far.node.name}-p{far.node.ports[far]}"])
    return {"hosts": hosts, "switches": {switch.name: {} for switch in switches}, "links": links}
