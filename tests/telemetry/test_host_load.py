import os
import socket
import subprocess
import sys
import time

from scripted_cards import bare_shell

from dayzero.judging.usage import usage
from dayzero.records.rounds import RoundRecord
from dayzero.records.telemetry import Host, Sample, read_samples
from dayzero.telemetry import monitor as monitoring
from dayzero.telemetry.sources import ClientHost

ROUND = RoundRecord(started_at=100, ended_at=110)
BURN_S = 0.6  # a round of under half a second has no share of the host's CPU
BURN = f"""from time import process_time as t
end = t() + {BURN_S}
while t() < end: 0
print(flush=True); input()"""


def track(process, host, *, cores, own, steal=0.0, calibration=1.0):
    """The samples of a host on which `cores` are busy, `own` of them with this process."""
    is_client = process == "client"
    return [
        Sample(
            time=t,
            process=process,
            source="client" if is_client else "host",
            cpu_s=None if is_client else own * t,
            host=Host(
                id=host,
                busy_s=cores * t,
                steal_s=steal * t,
                own_s=own * t if is_client else None,
                calibration_ms={95: 99, 111: calibration, 119: 99}.get(t),
            ),
        )
        for t in range(90, 121)
    ]


def state(*tracks):
    metrics, _ = usage([sample for samples in tracks for sample in samples], ROUND)
    names = ("host_other_cpu_percent", "host_steal_percent", "host_calibration_ms")
    return tuple(metrics.get(name) for name in names)


def test_other_load_is_neither_the_server_nor_the_client():
    host = {"host": "a", "cores": 9, "steal": 1}
    client = track("client", own=1, calibration=2, **host)
    assert state(client, track("prefill", own=3, **host), track("decode", own=2, **host)) == (300, 10, 2)


def test_the_host_that_serves_counts_and_else_the_clients():
    client = track("client", "a", cores=8, own=1, calibration=2)
    assert state(client, track("server", "b", cores=4, own=3, calibration=5)) == (100, 0, 5)
    assert state(client) == (700, 0, 2)


def test_a_server_that_could_not_be_sampled_is_not_called_other_load():
    failed = [Sample(time=t, gap="no python") for t in range(90, 121)]
    assert state(track("client", "a", cores=8, own=1), failed) == (None, 0, 1)


def test_a_real_neighbour_is_seen_and_calibration_waits_for_its_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(monitoring, "MARK_WAIT_S", 60)
    path = tmp_path / "telemetry.jsonl"
    monitor = monitoring.Monitor(path, 600)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["cat"], **pipes) as server:
        monitor.watch("server", bare_shell(tmp_path), server.pid, cards=False)
        monitor.watch_client(os.getpid())
        monitor.mark()
        started = time.time()
        monitor.mark()  # between two samples within the round, none of the work is interpolated away
        with subprocess.Popen([sys.executable, "-c", BURN], **pipes) as neighbour:
            neighbour.stdout.readline()
            monitor.mark()
            record = RoundRecord(started_at=started, ended_at=time.time())
            monitor.mark(calibrate=True)
            neighbour.communicate(b"\n")
        metrics, _ = monitor.usage(record)
        monitor.close()
    assert metrics["host_other_cpu_percent"] / 100 * (record.ended_at - started) > BURN_S - 0.15
    samples = list(read_samples(path))
    assert metrics == usage(samples, record)[0] and metrics["host_calibration_ms"] > 0
    calibrated = [sample.time for sample in samples if sample.host.calibration_ms]
    assert len(calibrated) == 2 and min(calibrated) >= record.ended_at


def test_a_local_server_behind_a_url_is_no_other_load():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [listener.fileno()]}
        server = subprocess.Popen([sys.executable, "-c", "print(flush=True); input()\n" + BURN], **pipes)
    with server:
        server.stdout.readline()
        with_server, without = ClientHost(url), ClientHost(None)
        began_s = time.process_time()
        before = [source.read()["host"]["own_s"] for source in (with_server, without)]
        server.stdin.write(b"\n")
        server.stdin.flush()
        server.stdout.readline()
        after = [source.read()["host"]["own_s"] for source in (with_server, without)]
        own_s = time.process_time() - began_s
        server.communicate(b"\n")
    ticks_s = 0.05
    assert BURN_S - ticks_s < after[0] - before[0] < BURN_S + own_s + ticks_s
    assert after[1] - before[1] < own_s + ticks_s
    assert ClientHost(url).read()["host"]["own_s"] is None
