"""Topologies with the names and ports of Homa Fabric's experiments."""

from mininet.topo import Topo


class _Racks(Topo):
    def add_rack(self, name: str, hosts: int) -> str:
        """Adds a switch with hosts on its first ports."""
        if not 1 <= hosts <= 509:
            raise ValueError(f"a switch takes 1 to 509 hosts, not {hosts}")
        self.addSwitch(name)
        for port in range(1, hosts + 1):
            number = len(self.hosts()) + 1
            host = self.addHost(f"h{number}", mac=f"02:00:0a:00:{number >> 8:02x}:{number & 255:02x}")
            self.addLink(host, name, port2=port)
        return name


class Star(_Racks):
    """Hosts h1 to hN on switch s1."""

    def build(self, hosts: int = 4) -> None:
        self.add_rack("s1", hosts)


class Dumbbell(_Racks):
    """Two switches with this many hosts each, and one link between them."""

    def build(self, hosts_per_side: int = 2) -> None:
        left, right = self.add_rack("s1", hosts_per_side), self.add_rack("s2", hosts_per_side)
        self.addLink(left, right, port1=hosts_per_side + 1, port2=hosts_per_side + 1)


class LeafSpine(_Racks):
    """Leaves with hosts, each joined once to every spine."""

    def build(self, leaves: int = 2, spines: int = 2, hosts_per_leaf: int = 2) -> None:
        if leaves < 2 or spines < 1:
            raise ValueError("a leaf-spine needs at least two leaves and one spine")
        for spine in range(1, spines + 1):
            self.addSwitch(f"spine{spine}")
        for leaf in range(1, leaves + 1):
            name = self.add_rack(f"leaf{leaf}", hosts_per_leaf)
            for spine in range(1, spines + 1):
                self.addLink(name, f"spine{spine}", port1=hosts_per_leaf + spine, port2=leaf)
