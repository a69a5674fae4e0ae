"""Keeps new connections from queueing while the event loop is busy."""

import gc
import socket
import sys

_ACCEPTS_PER_TURN = 16
_SWITCH_INTERVAL = 0.001
_YOUNG_OBJECTS = 50_000


def acceptors(listener: socket.socket) -> list[socket.socket]:
    """Several descriptors of one socket, for the server to listen on and to close.

    uvloop accepts one connection on each descriptor in a turn of the loop. A busy loop takes long
    turns, so with one descriptor new connections arrive faster than they are accepted, while
    those already open are still served in every turn.
    """
    return [listener, *(listener.dup() for _ in range(_ACCEPTS_PER_TURN - 1))]


def favour_the_event_loop() -> None:
    """It gives up the GIL at each read and write, and by default may wait 5 ms to get it back."""
    sys.setswitchinterval(_SWITCH_INTERVAL)
    # At the default of 700, parsing a large body sets off collections that each go over all of it.
    gc.set_threshold(_YOUNG_OBJECTS)
