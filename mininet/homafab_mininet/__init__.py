"""Mininet switches and topologies for Homa Fabric."""

from .network import Network
from .switches import Bmv2Switch, EmbeddedSwitch
from .topologies import Dumbbell, LeafSpine, Star

__all__ = ["Bmv2Switch", "Dumbbell", "EmbeddedSwitch", "LeafSpine", "Network", "Star"]
