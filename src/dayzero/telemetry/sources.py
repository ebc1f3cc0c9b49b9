"""The sources of samples. The monitor asks for each sample, so all get their time from one clock."""

import ipaddress
import os
import socket
from typing import Any
from urllib.parse import urlsplit

import psutil

from dayzero.engines.endpoint import Endpoint, Unreachable
from dayzero.engines.prometheus import read_samples
from dayzero.hardware import system
from dayzero.processes import listeners
from dayzero.remote import calls
from dayzero.remote.scripts.sampler import Cpu, host_state
from dayzero.shell import Shell

_ANSWER_TIMEOUT_S = 45  # npu-smi on a busy host takes many seconds
_MAX_STARTS = 3


class Sampler:
    """A script that keeps running in the server's environment. If it dies or hangs, it is started again."""

    def __init__(self, shell: Shell, pid: int | None, cards: bool) -> None:
        self._shell = shell
        self._arguments = {"pid": pid, "cards": cards}
        self._child: calls.Child | None = None
        self._starts_left = _MAX_STARTS
        self._failure = calls.NoAnswer("it was stopped")

    def read(self, calibrate: bool = False) -> dict[str, Any]:
        try:
            child = self._child or self._start()
            child.send({"calibrate": calibrate})
            return dict(child.receive(_ANSWER_TIMEOUT_S))
        except calls.NoAnswer as error:
            self._failure = error
            self._stop()
            raise

    def _start(self) -> calls.Child:
        if self._starts_left <= 0:
            raise self._failure.with_traceback(None)
        self._starts_left -= 1
        function = f"{calls.SCRIPTS}.sampler.serve"
        self._child = calls.Child(self._shell, function, self._arguments, calls.script_sources())
        return self._child

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close(grace=2)

    def close(self) -> None:
        self._starts_left = 0
        self._stop()


class ClientHost:
    """Samples the host that the client runs on, and how much of its CPU time the study itself uses.

    `url` is given for a server that dayzero did not launch, and that no sampler watches.
    """

    def __init__(self, url: str | None) -> None:
        self._url = url
        self._cpu = Cpu()
        self._run_tree: system.Tree | None = None
        self._servers: list[system.Tree] | None = None

    def count_as_own(self, pid: int) -> None:
        """Count this process and its descendants as the study's own. The rounds' jobs start under it."""
        if not self._run_tree or self._run_tree.root != pid:
            self._run_tree = system.Tree(pid)

    def read(self, calibrate: bool = False) -> dict[str, Any]:
        own = self._own_processes()
        cpu_s = self._cpu.read(own).get("cpu_s") if own else None
        return {"host": host_state(calibrate) | {"own_s": cpu_s}}

    def _own_processes(self) -> dict[int, system.Stat] | None:
        """Find the study's processes. None if the server runs on this host but cannot be found."""
        if self._url and self._servers is None:
            if (pids := _listening_pids(self._url)) is None:
                return None
            self._servers = [system.Tree(pid) for pid in pids]
        processes = self._run_tree.scan() if self._run_tree else {}
        # The servers that this process launched are counted by their own samplers.
        launched = system.with_descendants({os.getpid()}, processes)
        own = {pid: stat for pid, stat in processes.items() if pid not in launched}
        if this_process := system.read_stat(os.getpid()):
            own[os.getpid()] = this_process
        for server in self._servers or ():
            own |= server.scan()
        return own


def _listening_pids(url: str) -> set[int] | None:
    """The pids that serve `url` on this host. Empty if it is on another host, None if they are hidden."""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    try:
        addresses = {str(found[4][0]) for found in socket.getaddrinfo(parts.hostname, port)}
        local = {entry.address for interface in psutil.net_if_addrs().values() for entry in interface}
        if not any(address in local or ipaddress.ip_address(address).is_loopback for address in addresses):
            return set()
        return set(filter(None, listeners(port))) or None
    except (OSError, psutil.Error):
        return None


class Gauges:
    """Reads the engine's Prometheus metrics."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._has_metrics: bool | None = None

    def read(self, calibrate: bool = False) -> dict[str, Any] | None:
        if self._has_metrics is False:
            return None
        try:
            reply = self._endpoint.call("/metrics", timeout=5)
        except Unreachable:
            if self._has_metrics:
                raise Unreachable("/metrics gave no answer") from None  # without the address
            return None
        if reply.ok and (found := parse_gauges(reply.content.decode(errors="replace"), self._endpoint)):
            self._has_metrics = True
            return {"server": found}
        if self._has_metrics:
            raise Unreachable(f"/metrics gave no figures (HTTP {reply.status_code})")
        if reply.status_code in (401, 403, 404, 501):  # metrics are off; more requests would fill its log
            self._has_metrics = False
        return None


def parse_gauges(text: str, endpoint: Endpoint) -> dict[str, float]:
    """Read the engine's gauges from a page of Prometheus metrics, under dayzero's names.

    The ranks of one replica report the same requests, so their highest value is used. Over several
    replicas, counts are added, and the usage of the fullest cache is used.
    """
    dialect = endpoint.dialect
    values: dict[str, dict[frozenset[tuple[str, str]], float]] = {}
    for sample in read_samples(text, dialect.gauges):
        labels = sample.labels.items()
        replica = frozenset(pair for pair in labels if pair[0] not in dialect.overlapping_labels)
        by_replica = values.setdefault(dialect.gauges[sample.name], {})
        by_replica[replica] = max(by_replica.get(replica, 0), sample.value)
    found = {
        name: max(by_replica.values()) if name == "cache_usage" else sum(by_replica.values())
        for name, by_replica in values.items()
    }
    return dict.fromkeys(dialect.absent_until_counted, 0.0) | found if found else {}
