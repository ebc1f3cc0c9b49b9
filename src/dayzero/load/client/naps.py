"""Short sleeps between reads, so that a client with very many streams wakes less often.

Waking for each chunk costs more than reading it. The kernel has stamped the chunk, so it loses nothing by
waiting, as long as it is read before the next chunk of its stream comes.
"""

_NAPS_PER_GAP = 10
_LONGEST_NAP_US = 1_000
_WINDOW_US = 20_000
_FEWEST_READS = 200  # in a window; with fewer, waking costs little
_SHORTEST_GAP_US = 5_000  # between the chunks of one stream
_MOST_HURRIED = 0.05  # the share of reads that may follow a shorter gap
_FEWEST_READS_PER_REQUEST = 50  # a nap may delay the next request, which only long replies make up for


class Naps:
    """Decides from the reads of the last window whether to nap in this one, and for how long."""

    def __init__(self) -> None:
        self.allowed = False
        """Never in an open loop, where a late request would count as latency."""
        self.expected_ends_us: dict[object, int] = {}
        """For each streaming connection, when its reply should end."""
        self._nap_us = self._window_us = self._woke_us = 0
        self._reads = self._requests = self._hurried_reads = self._gaps_us = 0

    def count_request(self) -> None:
        self._requests += 1
        self._woke_us = 0  # replies often end together, so the next read does not wait

    def count_reads(self, reads: int, gap_us: int) -> None:
        """`gap_us` is a sample: how long ago one of these streams was last read."""
        self._reads += reads
        self._gaps_us += reads * gap_us
        if gap_us < _SHORTEST_GAP_US:
            self._hurried_reads += reads

    def length_us(self, now_us: int) -> int:
        """How long to sleep before reading."""
        if (elapsed_us := now_us - self._window_us) >= _WINDOW_US:
            pays = (
                self._reads * _WINDOW_US >= _FEWEST_READS * elapsed_us
                and self._hurried_reads <= _MOST_HURRIED * self._reads
                and self._reads >= _FEWEST_READS_PER_REQUEST * max(self._requests, self._ending(now_us))
            )
            self._nap_us = min(self._gaps_us // self._reads // _NAPS_PER_GAP, _LONGEST_NAP_US) if pays else 0
            self._window_us = now_us
            self._reads = self._requests = self._hurried_reads = self._gaps_us = 0
        length_us = max(0, self._woke_us + self._nap_us - now_us) if self.allowed and self._nap_us else 0
        self._woke_us = now_us + length_us
        return length_us

    def _ending(self, now_us: int) -> int:
        """How many replies should end within the window that begins now."""
        return sum([end_us < now_us + _WINDOW_US for end_us in self.expected_ends_us.values()])
