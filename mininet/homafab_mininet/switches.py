"""Switches that run `homafab switch`, and are programmed once all of them have started."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from typing import Any

from mininet.link import Intf
from mininet.log import info
from mininet.node import Switch
from mininet.util import natural

FIRST_PORT = 9559


def far_end(interface: Intf) -> Intf:
    link = interface.link
    return link.intf2 if link.intf1 is interface else link.intf1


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
        self.process: subprocess.Popen[str] | None = None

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
        for _, interface in self.cabled():
            # The switch forwards frames as it captures them, so they must be whole and checksummed.
            far = far_end(interface)
            far.node.cmd("ethtool", "-K", far.name, "tx off tso off gso off")
            self.cmd("sysctl", "-qw", f"net.ipv6.conf.{interface.name}.disable_ipv6=1")

    def launch(self, number: int) -> None:
        """Starts the process, and waits until it answers."""
        interfaces = [f"--interface={port}@{interface.name}" for port, interface in self.cabled()]
        # In a session of its own it is spared the Ctrl-C that stops a command at the prompt.
        self.process = subprocess.Popen(
            [self.homafab, "switch", "--until-eof", *interfaces, *self.arguments(number)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        log = []
        for line in self.process.stderr or ():
            if "serves P4Runtime" in line:
                return
            log.append(line)
        raise RuntimeError(f"{self.name} did not start: {''.join(log).strip()}")

    @classmethod
    def batchStartup(cls, switches: Sequence[EmbeddedSwitch]) -> Sequence[EmbeddedSwitch]:
        ordered = sorted(switches, key=lambda switch: natural(switch.name))
        for number, switch in enumerate(ordered):
            switch.launch(number)
        first = ordered[0]
        if first.sizes is None:
            return switches
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(describe(ordered), file)
            file.flush()
            targets = [f"--topology={file.name}", f"--target=127.0.0.1:{FIRST_PORT}", "--device-id=1"]
            command = [first.homafab, "cutoffs", "push", *targets, *first.push_arguments(), "--", first.sizes]
            pushed = subprocess.run(command, capture_output=True, text=True, check=False)
        if pushed.returncode != 0:
            raise RuntimeError(f"the switches could not be programmed: {pushed.stderr.strip()}")
        info(f"\n*** Pushed routes and the cutoffs of {first.sizes}; P4Runtime is on 127.0.0.1:{FIRST_PORT} and up")
        return switches

    def stop(self, deleteIntfs: bool = True) -> None:
        if self.process is not None:
            self.process.communicate()
            self.process = None
        super().stop(deleteIntfs)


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
