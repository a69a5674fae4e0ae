import asyncio
import socket
from contextlib import ExitStack

import pytest

from cache_service.api.listening import acceptors

uvloop = pytest.importorskip("uvloop")
WAITING = 64


async def turns_to_accept(descriptors_of):
    accepted, turns = [], 0

    class Accepting(asyncio.Protocol):
        def connection_made(self, transport):
            accepted.append(transport)
            transport.close()

    with ExitStack() as stack:
        listener = socket.create_server(("127.0.0.1", 0))
        address = listener.getsockname()
        for descriptor in descriptors_of(listener):
            server = await asyncio.get_running_loop().create_server(Accepting, sock=descriptor)
            stack.callback(server.close)
        for _ in range(WAITING):
            stack.enter_context(socket.create_connection(address))
        while len(accepted) < WAITING:
            await asyncio.sleep(0)
            turns += 1
    return turns


def test_waiting_connections_are_accepted_in_a_few_turns_of_the_loop():
    assert uvloop.run(turns_to_accept(acceptors)) <= 8
    # If this fails, uvloop accepts in batches itself, and `acceptors` can go.
    assert uvloop.run(turns_to_accept(lambda listener: [listener])) >= WAITING
