"""A cache of blocks: an asyncio server, and a client that blocks. Both run here, on loopback.

A request is `P`, a name of 8 bytes and the block to put; or `G` and a name to get.
"""

import asyncio
import os

import homafab

blocks: dict[bytes, memoryview] = {}


async def handle(request: homafab.AsyncRequest) -> bytes | memoryview:
    payload = request.payload
    verb, name = bytes(payload[:1]), bytes(payload[1:9])
    if verb == b"P":
        blocks[name] = payload[9:]  # The block stays where it arrived, and is later sent from there.
        return b"stored"
    if name not in blocks:
        raise homafab.StatusError(homafab.Code.NOT_FOUND, f"there is no block {name!r}")
    return blocks[name]


def client(server: homafab.Address, key: homafab.Key) -> None:
    block = os.urandom(500_000)
    with homafab.Endpoint(("127.0.0.1", 0), key=key) as endpoint:
        endpoint.call(server, b"Player-00" + block, timeout=10)
        assert endpoint.call(server, b"Glayer-00", timeout=10) == block
        print(f"put and got {len(block)} bytes")
        try:
            endpoint.call(server, b"Glayer-01", timeout=10)
        except homafab.StatusError as error:
            print(error)


async def main() -> None:
    key = homafab.Key(os.urandom(32))
    async with homafab.AsyncEndpoint(("127.0.0.1", 0), key=key) as server:
        serving = asyncio.create_task(server.serve(handle))
        await asyncio.to_thread(client, server.address, key)
    await serving


if __name__ == "__main__":
    asyncio.run(main())
