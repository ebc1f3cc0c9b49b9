"""Has the kernel acknowledge every second chunk instead of each, where that changes no time.

With many streams, sending acknowledgements takes a quarter of the client's CPU time. But a server that uses
Nagle's algorithm holds a chunk back until the one before is acknowledged, which would add up to 40 ms to it.
So the warm-up must first show that this server does not wait.
"""

import socket

_FEWEST_STREAMS = 128  # with fewer, acknowledgements cost little
_FEWEST_READS = 16


class Acknowledgements:
    def __init__(self) -> None:
        self.in_warm_up = False
        self.server_does_not_wait = False

    def delay_if_safe(self, sock: socket.socket, streams: int) -> None:
        """Call this when a stream has had its first token."""
        if streams >= _FEWEST_STREAMS and (self.in_warm_up or self.server_does_not_wait):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)

    def observe(self, sock: socket.socket, reads: int) -> None:
        """Call this after a stream has delivered so many chunks one by one.

        Linux stops delaying as soon as an acknowledgement has to be sent by its timer, and that is what a
        waiting server causes. If the socket still delays, the server has sent without waiting.
        """
        if self.in_warm_up and reads >= _FEWEST_READS:
            self.server_does_not_wait |= not sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK)
