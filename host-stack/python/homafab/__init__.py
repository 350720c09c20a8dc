"""Homa RPCs over UDP, with no privilege.

`Endpoint` blocks, and `AsyncEndpoint` is for asyncio. Each is one UDP port that both calls and serves:

    with homafab.Endpoint(("0.0.0.0", 0)) as endpoint:
        response = endpoint.call(("10.0.0.1", 4000), b"hello", timeout=1.0)
"""

from ._asyncio import AsyncEndpoint, AsyncRequest
from ._blocking import Endpoint, Request
from ._common import Address
from ._native import Key
from ._status import Code, StatusError

__all__ = ["Address", "AsyncEndpoint", "AsyncRequest", "Code", "Endpoint", "Key", "Request", "StatusError"]
