"""Mininet itself, with an `iperf` that ends."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from mininet.log import output
from mininet.net import Mininet
from mininet.node import Host


class Network(Mininet):
    """Mininet 2.3.0 waits for a report on its own probe of the server, which iperf 2.1 never prints.

    It also kills every iperf on the machine first.
    """

    def iperf(self, hosts: Sequence[Host] | None = None, l4Type: str = "TCP", **options: Any) -> list[str]:
        """Returns the rate that the server saw, and the client's. For UDP, the rate that was asked for comes first."""
        if l4Type not in ("TCP", "UDP"):
            raise ValueError(f"iperf has TCP and UDP, not {l4Type}")
        is_udp, asked = l4Type == "UDP", options.get("udpBw", "10M")
        client, server = hosts or (self.hosts[0], self.hosts[-1])
        output(f"*** Iperf: testing {l4Type} bandwidth between {client} and {server}\n")
        command = ["iperf", "-p", str(options.get("port", 5001)), "-f", options.get("fmt") or "a", *["-u"] * is_udp]
        with server.popen([*command, "-s", "-P", "1"], text=True) as listener:
            try:
                next((line for line in listener.stdout if "listening" in line), None)
                sent = client.cmd(*command, "-t", options.get("seconds", 5), "-c", server.IP(), *["-b", asked] * is_udp)
                # UDP has a rate to report even if nothing arrives, and then the server would never print one.
                if ("Server Report" if is_udp else "/sec") not in sent:
                    raise RuntimeError(f"iperf failed: {sent.strip()}")
                received = next((line for line in listener.stdout if "/sec" in line), "")
            finally:
                listener.kill()
        reports = (received, sent.partition("Server Report")[0])
        rates = [asked] * is_udp + [rate for report in reports for rate in re.findall(r"[\d.]+ \w+/sec", report)[-1:]]
        output(f"*** Results: {rates}\n")
        return rates
