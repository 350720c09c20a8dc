"""Builds the network of `homafab run --backend mininet`, and keeps it until standard input ends.

It reads one line of JSON, and answers with each host's process id. The lab does the rest itself.
"""

import contextlib
import json
import sys
from typing import Any

from mininet.net import Mininet
from mininet.node import Host
from mininet.topo import Topo

from .switches import EmbeddedSwitch

NO_IPV6 = "/proc/sys/net/ipv6/conf/default/disable_ipv6"


class BareHost(Host):
    """A host with no address, which sends nothing by itself."""

    def __init__(self, name: str, **params: Any) -> None:
        super().__init__(name, **params)
        self.cmd("echo 1 >", NO_IPV6)

    def configDefault(self, **_: Any) -> None:
        pass


def main() -> None:
    request = json.loads(sys.stdin.readline())

    class LabSwitch(EmbeddedSwitch):
        def __init__(self, name: str, **params: Any) -> None:
            super().__init__(name, homafab=request["homafab"], sizes=None, **params)

        def arguments(self, number: int) -> list[str]:
            return list(request["switches"][self.name])

    topology = Topo()
    for name in request["hosts"]:
        topology.addHost(name)
    for name in request["switches"]:
        topology.addSwitch(name)
    for (a, a_port), (b, b_port) in request["links"]:
        topology.addLink(a, b, port1=a_port, port2=b_port)
    # The lab runs this in a network namespace of its own.
    with contextlib.suppress(OSError), open(NO_IPV6, "w") as setting:
        setting.write("1")
    # Otherwise Mininet would raise limits for the whole machine.
    Mininet.inited = True
    network = Mininet(topology, switch=LabSwitch, host=BareHost, controller=None)
    try:
        network.start()
        print(json.dumps({host.name: host.pid for host in network.hosts}), flush=True)
        sys.stdin.read()
    finally:
        network.stop()


if __name__ == "__main__":
    main()
