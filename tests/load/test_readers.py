"""The reader of sockets in C and the one in Python must behave alike, so each test runs on both."""

import errno
import gc
import random
import select
import socket
import struct
import sys
import time

import pytest
from load.scripted_stream import case_of

from dayzero.cli.plan import plan
from dayzero.load.client import poller
from dayzero.load.client.clock import Clock, now_us
from dayzero.load.client.reads import BUFFER_BYTES, MORE_TO_COME, PythonReader, new_reader

EVENT = b"data: {" + MORE_TO_COME


def compiled_reader():
    from dayzero.load.client.compiled_reads import CompiledReader

    return CompiledReader()


@pytest.fixture(params=[compiled_reader, PythonReader], ids=["C", "Python"])
def make_reader(request):
    return request.param


class Stream:
    """A connection on loopback whose receiving end is added to a reader."""

    def __init__(self, reader, listener, stamped):
        self.reader = reader
        self.socket = socket.create_connection(listener.getsockname())
        self.server, _ = listener.accept()
        self.server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, poller._SO_TIMESTAMPNS, stamped)
        self.socket.setblocking(False)
        self.descriptor = self.socket.fileno()
        reader.add(self.socket)

    def wait(self):
        assert select.select([self.socket], [], [], 10)[0]

    def send(self, data):
        self.server.sendall(data)
        self.wait()

    def read(self, since_us=0, epoch_us=None):
        return self.reader.read([(self.descriptor, select.EPOLLIN)], since_us, epoch_us or Clock().epoch_us)

    def await_stamps(self):
        """Linux begins to stamp packets a moment after the first socket asks for it."""
        for _ in range(1000):
            self.send(b".")
            ((_, read, _),) = self.read()
            if read[3]:
                return
            time.sleep(0.01)
        pytest.fail("the kernel stamps no packets")


@pytest.fixture
def connect(make_reader):
    reader, streams = make_reader(), []
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def open_stream(stamped=True):
            streams.append(Stream(reader, listener, stamped))
            if stamped:
                streams[-1].await_stamps()
            return streams[-1]

        yield open_stream
    for stream in streams:
        stream.socket.close()
        stream.server.close()


def test_the_client_uses_the_compiled_reader_and_works_without_it(monkeypatch):
    assert type(new_reader()) is type(compiled_reader())
    monkeypatch.setitem(sys.modules, "dayzero.load.client.compiled_reads", None)
    assert isinstance(new_reader(), PythonReader)


@pytest.mark.parametrize(
    ("is_compiled", "streams", "is_warned"), [(False, 256, True), (False, 8, False), (True, 256, False)]
)
def test_a_plan_warns_when_many_streams_lack_the_compiled_reader(
    tmp_path, monkeypatch, capsys, is_compiled, streams, is_warned
):
    monkeypatch.chdir(tmp_path)
    if not is_compiled:
        monkeypatch.setitem(sys.modules, "dayzero.load.client.compiled_reads", None)
    study = tmp_path / "study.yaml"
    study.write_text(
        "study: many\n"
        f"cases: {{short: {{input_tokens: 16, output_tokens: 4, requests: {{{streams}: 512}}}}}}\n"
        "deployments: {server: {engine: vllm, url: 'http://127.0.0.1:8000'}}\n"
    )
    plan(study)
    assert ("compiled reader" in capsys.readouterr().out) == is_warned


def test_a_read_has_the_time_of_its_arrival_and_not_that_of_the_reading(connect):
    stream = connect()
    before_us = now_us()
    stream.send(b"hello")
    after_us = now_us()
    time.sleep(0.2)
    ((descriptor, (data, arrived_us, _, is_stamped), error),) = stream.read()
    assert (descriptor, data, is_stamped, error) == (stream.descriptor, b"hello", True, 0)
    assert before_us - 50_000 < arrived_us < after_us + 50_000


def test_a_read_without_a_stamp_has_the_time_of_the_reading(connect):
    stream = connect(stamped=False)
    stream.send(b"hello")
    before_us = now_us()
    ((_, (_, arrived_us, _, is_stamped), _),) = stream.read()
    assert before_us <= arrived_us <= now_us()
    assert not is_stamped


def test_a_step_of_the_wall_clock_puts_no_read_in_the_future(connect):
    stream = connect()
    stream.send(b"hello")
    before_us = now_us()
    ((_, (_, arrived_us, _, _), _),) = stream.read(epoch_us=Clock().epoch_us - 3600 * 10**6)
    assert before_us <= arrived_us <= now_us()


def test_a_read_came_after_the_socket_was_last_empty_and_after_the_time_given(connect):
    stream = connect()
    drained_us = stream.reader.drained_us(stream.descriptor)
    assert 0 < drained_us <= now_us()
    stream.send(b"a")
    assert stream.read(since_us=1)[0][1][2] == drained_us
    stream.send(b"b")
    since_us = now_us()
    assert stream.read(since_us=since_us)[0][1][2] == since_us


def test_a_read_that_fills_the_buffer_does_not_count_as_emptying_the_socket(connect):
    stream = connect()
    drained_us = stream.reader.drained_us(stream.descriptor)
    stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, BUFFER_BYTES + 1)
    stream.send(b"x" * (BUFFER_BYTES + 1))
    assert len(stream.read()[0][1][0]) == BUFFER_BYTES
    assert stream.reader.drained_us(stream.descriptor) == drained_us
    assert stream.read()[0][1][0] == b"x"


def test_events_are_held_while_they_fit_the_room(connect):
    stream = connect()
    stream.reader.set_room(stream.descriptor, 3 * len(EVENT))
    returned = []
    for data in EVENT, b"\r\n", EVENT, EVENT:
        stream.send(data)
        returned.append([read[0] for _, read, _ in stream.read()])
    assert returned == [[], [b"\r\n"], [], [EVENT]]
    assert [read[0] for read in stream.reader.take(stream.descriptor)] == [EVENT, EVENT]
    assert stream.reader.take(stream.descriptor) == []


def test_taking_leaves_no_room(connect):
    stream = connect()
    stream.reader.set_room(stream.descriptor, 1000)
    stream.reader.take(stream.descriptor)
    stream.send(EVENT)
    assert len(stream.read()) == 1


def test_an_empty_socket_a_close_and_a_reset_are_told_apart(connect):
    empty, closed, reset, sound = connect(), connect(), connect(), connect()
    reset.server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    for stream in closed, reset:
        stream.server.close()
        stream.wait()
    sound.send(b"hello")
    ready = [(stream.descriptor, select.EPOLLIN) for stream in (empty, closed, reset, sound)]
    urgent = sound.reader.read(ready, 0, Clock().epoch_us)
    assert [(descriptor, read[0], error) for descriptor, read, error in urgent] == [
        (closed.descriptor, b"", 0),
        (reset.descriptor, b"", errno.ECONNRESET),
        (sound.descriptor, b"hello", 0),
    ]


def test_a_socket_that_was_removed_is_unknown_and_leaves_nothing_to_the_next(connect):
    stream = connect()
    reader, descriptor = stream.reader, stream.descriptor
    reader.set_room(descriptor, 1000)
    stream.send(EVENT)
    stream.read()
    reader.remove(descriptor)
    for unknown in descriptor, -1, 10**6:
        for method in reader.take, reader.remove, reader.drained_us:
            with pytest.raises(KeyError):
                method(unknown)
        with pytest.raises(KeyError):
            reader.read([(unknown, select.EPOLLIN)], 0, 0)
    reader.add(stream.socket)
    assert (reader.take(descriptor), reader.drained_us(descriptor)) == ([], 0)


def test_many_streams_lose_no_byte_and_keep_their_order(connect):
    chance = random.Random(1)
    streams = {stream.descriptor: stream for stream in (connect() for _ in range(100))}
    reader = next(iter(streams.values())).reader
    sent = dict.fromkeys(streams, b"")
    received = dict.fromkeys(streams, b"")
    for _ in range(40):
        for descriptor, stream in streams.items():
            data = chance.randbytes(chance.randint(1, 600)) + chance.choice([MORE_TO_COME] * 9 + [b""])
            stream.send(data)
            sent[descriptor] += data
        for descriptor, read, _ in reader.read([(descriptor, 1) for descriptor in streams], 0, 0):
            received[descriptor] += b"".join(held[0] for held in reader.take(descriptor)) + read[0]
            reader.set_room(descriptor, chance.randint(0, 6000))
    for descriptor in streams:
        received[descriptor] += b"".join(held[0] for held in reader.take(descriptor))
    assert received == sent


def test_reading_leaks_no_objects(connect):
    stream = connect()

    def blocks_after_reading():
        for _ in range(2000):
            stream.reader.set_room(stream.descriptor, 1000)
            for data in EVENT, b"the end":
                stream.send(data)
                stream.read(since_us=now_us())
            stream.reader.take(stream.descriptor)
        gc.collect()
        return sys.getallocatedblocks()

    first = blocks_after_reading()
    assert blocks_after_reading() - first < 1000


def test_a_round_is_whole_with_either_reader(serve, run, make_reader, monkeypatch):
    monkeypatch.setattr(poller, "new_reader", make_reader)
    server = serve(lambda call: call.stream(piece for event in call.events() for piece in (0.001, event)))
    record = run(server, case_of(output_tokens=200, requests={4: 8}))
    assert record.problems == []
    assert record.metrics["total_output_tokens"] == 1600
