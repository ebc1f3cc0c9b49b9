"""Server-sent events, parsed to the HTML standard from bytes that may be split anywhere."""

from codecs import BOM_UTF8

from msgspec import Struct

from dayzero.errors import DayzeroError

MAX_EVENT_MIB = 8


class EventTooLong(DayzeroError):
    pass


class Event(Struct, frozen=True, gc=False):
    data: bytes
    name: bytes = b""
    """The `event:` field, which most servers leave out."""


class Parser:
    """Feed it a response body piece by piece. Comments, and an event that is never ended, yield nothing."""

    __slots__ = ("_after_cr", "_between_events", "_unended")

    def __init__(self) -> None:
        self._unended = bytearray()
        self._after_cr = False
        self._between_events = True

    def feed(self, piece: bytes) -> list[Event]:
        """The events that this piece completes. EventTooLong if one goes on past the limit."""
        # Nearly every piece is only whole, unnamed events of one line each.
        if self._between_events and piece[:6] == b"data: " and piece[-2:] == b"\n\n" and b"\r" not in piece:
            data = piece[6:-2].split(b"\n\ndata: ")
            if b"\n" not in b"".join(data):
                return list(map(Event, data))
        return [event for block in self._blocks(piece) if (event := _event_of(block))] if piece else []

    def _blocks(self, piece: bytes) -> list[bytes]:
        """Return the runs of lines that a blank line has ended, and keep the rest."""
        if self._after_cr:
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        searched = max(len(self._unended) - 1, 0)
        self._unended += piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        blocks = []
        if (end := self._unended.rfind(b"\n\n", searched)) >= 0:
            blocks = bytes(self._unended[:end]).split(b"\n\n")
            del self._unended[: end + 2]
        if len(self._unended) > MAX_EVENT_MIB << 20:
            raise EventTooLong(f"an event of the stream had not ended after {MAX_EVENT_MIB} MiB")
        self._between_events = not (self._unended or self._after_cr)
        return blocks


def _event_of(block: bytes) -> Event | None:
    data, name = [], b""
    for line in block.removeprefix(BOM_UTF8).split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
    return Event(b"\n".join(data), name) if data else None
