"""For `sudo mn --custom THIS_FILE --switch embedded --topo star,4`."""

import os
import sys

import mininet.cli
from mininet.log import error
from mininet.node import NullController

# mn runs this file as text, so its place is known only from the compiled code. It need not be installed.
sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(sys._getframe().f_code.co_filename))))

from homafab_mininet import Bmv2Switch, Dumbbell, EmbeddedSwitch, LeafSpine, Network, Star

Mininet = Network
switches = {"default": EmbeddedSwitch, "embedded": EmbeddedSwitch, "bmv2": Bmv2Switch}
topos = {"star": Star, "dumbbell": Dumbbell, "leaf-spine": LeafSpine}


class CLI(mininet.cli.CLI):
    """A prompt that outlives a failed command. mn would end, and its clean-up kills processes by name."""

    def onecmd(self, line: str) -> object:
        try:
            return super().onecmd(line)
        except Exception as failure:  # noqa: BLE001
            error(f"*** {line.strip()}: {type(failure).__name__}: {failure}\n")
            return None


def findController() -> object:
    """Replaces mn's search for an OpenFlow controller, which these switches have no use for."""
    return NullController
