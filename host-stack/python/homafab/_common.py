"""What the blocking and the asyncio classes share: everything that never waits."""

import json
import logging
from contextlib import suppress
from typing import TypeAlias

from . import _native
from ._status import Code, StatusError

Address: TypeAlias = tuple[str, int]
"""An IPv4 or IPv6 address in numbers, and a UDP port."""

GRACE = 5.0
logger = logging.getLogger("homafab")


class BaseRequest:
    def __init__(self, native: _native.Request) -> None:
        self._native = native

    @property
    def peer(self) -> Address:
        """The client."""
        return self._native.peer

    @property
    def payload(self) -> memoryview:
        """What the client sent. The view is read-only, and stays valid for as long as it is kept."""
        return self._native.payload

    @property
    def cancelled(self) -> bool:
        """Whether an answer has become useless: the client cancelled or went silent, or its deadline passed."""
        return self._native.is_cancelled()

    def time_remaining(self) -> float | None:
        """The seconds until the client's deadline, if it set one. Pass it as the `timeout` of further calls."""
        return self._native.time_remaining()


class BaseEndpoint:
    def __init__(
        self,
        address: Address,
        *,
        key: _native.Key | None = None,
        rate: str | None = None,
        round_trip: float | None = None,
        max_message: int | None = None,
        workers: int = 1,
    ) -> None:
        """Binds a UDP port, or any free one for port 0.

        `rate` is the link's, such as "25Gbit", and `round_trip` the network's unloaded RTT in seconds: they size the
        windows. `max_message` raises the limit of 1,000,000 bytes, up to 64 MiB. `workers` is the number of threads
        that move packets.
        """
        self._native = _native.Endpoint(address, key, rate, round_trip, max_message, workers)

    @property
    def address(self) -> Address:
        """The address and the port that are bound."""
        return self._native.address

    @property
    def max_message(self) -> int:
        """The longest request or response, in bytes."""
        return self._native.max_message

    def metrics(self) -> dict[str, int]:
        """What the endpoint has done and holds, such as `calls_completed` and `memory`."""
        metrics: dict[str, int] = json.loads(self._native.metrics())
        return metrics


def fail_with(request: BaseRequest, error: BaseException) -> None:
    """Tells a client of its handler's exception, and does not wait. Only a `StatusError` is meant for its eyes."""
    if not isinstance(error, StatusError):
        logger.error("the handler failed on a request from %s", request.peer, exc_info=error)
        error = StatusError(Code.INTERNAL, "the handler failed")
    # The handler may have answered by itself.
    with suppress(RuntimeError):
        request._native.fail(error.code, str(error.message))
