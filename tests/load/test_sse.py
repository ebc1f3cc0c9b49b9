import random
from itertools import pairwise

import pytest
from load.scripted_stream import DONE, event

from dayzero.load.client.reply import Reply
from dayzero.load.client.sse import Event, Parser


def parse(pieces):
    parser = Parser()
    return [event for piece in pieces for event in parser.feed(piece)]


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (b"data:a\n\ndata:  b\n\n", [Event(b"a"), Event(b" b")]),
        (b"data: a\ndata: b\n\n", [Event(b"a\nb")]),
        (b"\xef\xbb\xbfdata: a\r\rdata: b\r\n\r\n", [Event(b"a"), Event(b"b")]),
        (b": ping\n\nid: 1\nretry: 5\n\ndata\n\n", [Event(b"")]),
        (b"event: error\ndata: a\n\nevent: lost\n\ndata: b\n\n", [Event(b"a", b"error"), Event(b"b")]),
        (b"data: a\n\ndata: never ended\n", [Event(b"a")]),
    ],
)
def test_follows_the_standard(stream, expected):
    assert parse([stream]) == expected
    assert parse(stream[at : at + 1] for at in range(len(stream))) == expected


@pytest.mark.parametrize("seed", range(8))
def test_any_split_of_any_stream_gives_the_same_events(seed):
    chance = random.Random(seed)
    for _ in range(100):
        end = chance.choice([b"\n", b"\n", b"\r\n", b"\r"])
        lines, expected = [], []
        for _ in range(chance.randrange(1, 8)):
            data = chance.choices(
                [b"{}", "世界".encode(), b"data: x", b": y", b""], k=chance.choice([1, 1, 2])
            )
            name = chance.choice([b"", b"", b"error"])
            if chance.random() < 0.2:
                lines.append(b": ping")
            if name:
                lines.append(b"event: " + name)
            lines += [b"data: " + line for line in data] + [b""]
            expected.append(Event(b"\n".join(data), name))
        stream = b"".join(line + end for line in lines)
        line_ends = [at + 1 for at, byte in enumerate(stream) if byte in end]
        cuts = chance.choices(chance.choice([line_ends, range(len(stream))]), k=chance.randrange(12))
        assert parse(stream[a:b] for a, b in pairwise([0, *sorted(cuts), len(stream)])) == expected


def test_a_very_long_event():
    stream = b"data: " + b"x" * 5_000_000 + b"\n\n"
    assert parse(stream[at : at + 1400] for at in range(0, len(stream), 1400)) == [Event(b"x" * 5_000_000)]


@pytest.mark.parametrize("chat", [False, True])
def test_parsing_several_reads_at_once_changes_nothing(chat):
    def token(text, field="content", **more):
        return event(choices=[({"delta": {field: text}} if chat else {"text": text}) | more])

    odd = [token(""), token("a", "reasoning"), token("a", finish_reason="stop"), b": {}\n\n", DONE]
    odd += [event(error={"message": "no"}), event(choices=[], usage={"completion_tokens": 3})]
    chance = random.Random(0)
    for _ in range(400):
        singly, together = Reply(99), Reply(99)
        events = [[token("a")] * 30 + odd, [token("a")]][chance.random() < 0.5]
        most, exact = chance.choice([1, 3]), chance.random() < 0.7
        bodies = [b"".join(chance.choices(events, k=chance.randint(1, most))) for _ in range(8)]
        reads = [
            (body, 100 * n + chance.randrange(150), 100 * n - 20, exact) for n, body in enumerate(bodies)
        ]
        for reply in (singly, together):
            reply.status = 200
            reply.feed((token("a"), 0, 0, True))
        for read in reads:
            singly.feed(read)
        together.feed_all(bodies, reads)
        assert together.timing(0, 0, 0) == singly.timing(0, 0, 0)
