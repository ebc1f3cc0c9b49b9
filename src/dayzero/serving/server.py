"""One start of a deployment, from verified weights to a generated token, and its stop."""

import os
import shutil
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dayzero.engines.endpoint import Endpoint, Unreachable
from dayzero.engines.registry import ENGINES, VARIABLE_PREFIXES
from dayzero.errors import DayzeroError
from dayzero.load.words import Vocabulary
from dayzero.probes.diagnosis import last_words, with_logs
from dayzero.probes.run import across_nodes, before_load, once_ready
from dayzero.processes import wait_until
from dayzero.progress import Say
from dayzero.provenance.prepare import Prepared
from dayzero.records.layout import ResultsDir
from dayzero.records.notes import distinct, note
from dayzero.records.starts import INTERRUPTED, LogFacts, ProbeResult, StartRecord, say_warnings
from dayzero.serving import nodes, readiness
from dayzero.serving.case_lengths import require_lengths_fit
from dayzero.serving.launchers.base import Launch, Launcher
from dayzero.serving.launchers.choice import launchers_of
from dayzero.serving.launchers.other_node import launcher_on_any_node
from dayzero.serving.loaded_weights import unconfirmed_models
from dayzero.serving.observing import observe
from dayzero.serving.preparation import prepare
from dayzero.serving.sharing import secrets_of_sharers
from dayzero.study.deployments import MAIN, Deployment, Process, Rank
from dayzero.study.fields import variable
from dayzero.study.schema import Study
from dayzero.telemetry.monitor import Monitor

_PROGRESS_EVERY_S = 15


def _variables_for(process: Process, peers: Mapping[str, str]) -> dict[str, str]:
    """The addresses that a process gets. One that is also an engine's setting goes only where it is named.

    The port of a process called `vllm` is in VLLM_PORT, which vLLM would take for its internal sockets.
    """
    text = " ".join([process.command, *process.env.values()])
    given = {
        name: value for name, value in peers.items() if name in text or not name.startswith(VARIABLE_PREFIXES)
    }
    return given | process.variables if isinstance(process, Rank) else given


def _launcher_names(deployment: Deployment) -> str:
    """For the record, such as "container" or "apptainer on 2 nodes"."""
    names = ", ".join(launcher.kind for launcher in launchers_of(deployment)) or "url"
    return f"{names} on {deployment.nodes} nodes" if deployment.nodes > 1 else names


class Server:
    """One start of a deployment.

    A deployment with a url has no processes: `start` only checks the server, and `stop` leaves it running.
    """

    def __init__(
        self, study: Study, deployment: Deployment, run: str, probed: Sequence[ProbeResult] = ()
    ) -> None:
        """`probed` has the results of the probes that ran before any start of this run."""
        self._probed = probed
        self.study, self.deployment = study, deployment
        self.record = StartRecord.begin(run, ResultsDir.of(study.study).server_key(deployment))
        self.folder = ResultsDir.of(study.study).start_dir(deployment.name, self.record.id)
        self.endpoint = Endpoint(deployment.url or "", deployment.engine, deployment.served_name or "")
        self.monitor: Monitor | None = None
        self._launchers: dict[str, Launcher] = {}

    @property
    def _logs(self) -> list[Path]:
        return [self.folder / f"{name}.log" for name in self._launchers]

    def probe(self, say: Say, keep_open: Sequence[int]) -> StartRecord:
        """Only run the probes, where the engine would run. A failure becomes the record's `error`."""
        self.folder = Path(".dayzero", "logs", self.study.study, self.deployment.name, "_probing")
        shutil.rmtree(self.folder, ignore_errors=True)
        self._update_record(launcher=_launcher_names(self.deployment))
        try:
            self._open(prepare(self.study, self.deployment, say), say, keep_open)
        except (DayzeroError, OSError) as error:
            self._update_record(error=f"the server did not start: {error}")
        finally:
            self.stop()
        return self.record

    def start(self, say: Say, keep_open: Sequence[int]) -> None:
        # Written first, so that a start that is killed stays on record.
        self._update_record(error=INTERRUPTED)
        try:
            self._start(say, keep_open)
        except Exception as error:  # even a bug in dayzero must not load the weights again for every round
            if not isinstance(error, DayzeroError | OSError):
                traceback.print_exc()
            self.stop()
            message = with_logs(f"the server did not start: {error}", self._logs)
            self._update_record(error=message, log_facts=self._log_facts())
            raise DayzeroError(self.record.error) from None

    def _start(self, say: Say, keep_open: Sequence[int]) -> None:
        deployment = self.deployment
        prepared = prepare(self.study, deployment, say)
        require_lengths_fit(deployment, prepared.tokenizer and prepared.tokenizer.parent)
        self.endpoint = replace(deployment.endpoint(), tokenizer=self._usable_tokenizer(prepared.tokenizer))
        self._open(prepared, say, keep_open)
        say_warnings(self.record.probes, say)

        peers = nodes.head_variables(deployment)
        for name, launcher in self._launchers.items():
            address, port = launcher.address
            peers |= {variable(name, "HOST"): address, variable(name, "PORT"): str(port)}
            self.endpoint = replace(self.endpoint, url=launcher.url)

        self.monitor = Monitor(self.folder / "telemetry.jsonl", deployment.telemetry_interval)
        self._update_record(launched_at=time.time(), observed=observe(deployment))
        self._launch(self.monitor, peers, say)
        self._confirm_weights(say)
        self._update_record(ready_at=time.time())
        for name, launcher in self._launchers.items():
            probes = once_ready(launcher.shell, deployment, name, launcher.pid)
            say_warnings(probes, say)
            self._add_probes(probes)
            if launcher.serves_http:
                self.monitor.scrape(replace(self.endpoint, url=launcher.url), name)
        if not self._launchers:
            self.monitor.scrape(self.endpoint, MAIN)
        notes = [entry for launcher in self._launchers.values() for entry in launcher.notes]
        self._update_record(
            error=None,
            observed=self._observed(),
            served_name=self.endpoint.model,
            engine_version=readiness.engine_version(self.endpoint),
            notes=distinct(self.record.notes + notes),
            log_facts=self._log_facts(),
        )

    def _open(self, prepared: Prepared, say: Say, keep_open: Sequence[int]) -> None:
        """Open every process's launcher, and run the probes that come before the weights load."""
        deployment = self.deployment
        self._update_record(provenance=prepared.record, launcher=_launcher_names(deployment))
        secrets = secrets_of_sharers(self.study, deployment)
        for name, process in deployment.launches.items():
            log = (self.folder / f"{name}.log").absolute()
            launch = Launch(self.study.study, deployment, name, self.record.id, prepared, log, secrets)
            self._launchers[name] = launcher_on_any_node(deployment, process)(launch, keep_open)
            self._launchers[name].open(say)
        shells = {name: launcher.shell for name, launcher in self._launchers.items()}
        for name, shell in shells.items():
            self._add_probes(before_load(shell, deployment, name, say, self._probed))
        if head := nodes.head_variables(deployment):
            address = head["HEAD_ADDR"], int(head["HEAD_PORT"])
            self._add_probes([across_nodes(shells, deployment, address, say)])

    def _confirm_weights(self, say: Say) -> None:
        """Remove from the record each model that the server was not shown to have loaded."""
        unconfirmed = unconfirmed_models(self._launchers.values(), self.endpoint)
        for caveat in unconfirmed.values():
            say(caveat.text)
        provenance = self.record.provenance
        models = {name: weights for name, weights in provenance.models.items() if name not in unconfirmed}
        self._update_record(
            provenance=provenance.model_copy(update={"models": models}),
            notes=[*self.record.notes, *unconfirmed.values()],
        )

    def _observed(self) -> dict[str, str]:
        if self.deployment.url:
            return readiness.listed_model(self.endpoint)
        # A file that changed during the start is one that the server writes.
        now = observe(self.deployment)
        return {name: value for name, value in self.record.observed.items() if now.get(name) == value}

    def flush_logs(self) -> None:
        """Return when the logs have all that the processes have written so far."""
        for launcher in self._launchers.values():
            if launcher.reaper:
                launcher.reaper.flush_log()

    def _log_facts(self) -> dict[str, LogFacts]:
        self.flush_logs()
        read = ENGINES[self.deployment.engine].start_log.read
        return {log.stem: LogFacts.model_validate(read(log)) for log in self._logs}

    def _usable_tokenizer(self, tokenizer: Path | None) -> str | None:
        """Return the tokenizer's path if it can be loaded, or else record a caveat.

        A new model's tokenizer may be too new for the library, and most work does not need it.
        """
        try:
            return str(tokenizer) if tokenizer and Vocabulary(str(tokenizer)) else None
        except DayzeroError as error:
            self._update_record(notes=[*self.record.notes, note("no_tokenizer", said=str(error))])
            return None

    def _launch(self, monitor: Monitor, peers: dict[str, str], say: Say) -> None:
        timeouts, began = self.deployment.timeouts, time.monotonic()
        waiting: list[Launcher] = []
        for name, launcher in self._launchers.items():
            say(f"starting {name} (start budget {timeouts.start:g} s, log {self.folder / name}.log)")
            process = launcher.process
            launcher.go(_variables_for(process, peers))
            monitor.watch(name, launcher.shell, launcher.pid, cards=process.devices != ())
            if launcher.serves_http:
                waiting.append(launcher)
            while waiting and (process.wait or name == list(self._launchers)[-1]):
                self._wait(partial(self._require_up, waiting.pop(0)), began, say)

        self._wait(partial(self._require_serving, began), began, say)
        say(f"ready after {time.monotonic() - began:.1f} s at {self.endpoint.url}")

    def _require_serving(self, began: float) -> None:
        timeouts, launched = self.deployment.timeouts, bool(self._launchers)
        if not launched:
            self.endpoint = self.endpoint.with_api_found()
            readiness.require_health(self.endpoint, self.endpoint.dialect.health)
        self.endpoint = readiness.identify(self.endpoint, launched=launched)
        asked_at = time.monotonic()
        remaining_s = max(timeouts.start - (asked_at - began), 1)
        timeout = remaining_s if launched else min(remaining_s, timeouts.idle)
        self.endpoint = readiness.require_token(self.endpoint, timeout, launched=launched)
        if launched:
            self._update_record(first_token_s=time.monotonic() - asked_at)

    def _require_up(self, launcher: Launcher) -> None:
        route = launcher.process.ready or self.endpoint.dialect.health
        readiness.require_health(replace(self.endpoint, url=launcher.url), route)
        launcher.confirm()

    def _wait(self, require: Callable[[], None], began: float, say: Say) -> None:
        """Call `require` until it stops raising, the server ends, or the start budget is used up."""
        timeouts, last_progress_at = self.deployment.timeouts, time.monotonic()
        while True:
            try:
                return require()
            except (Unreachable, readiness.NotReady) as error:
                waited = time.monotonic() - began
                if ended := self.ended():
                    hint = "; the server must stay in the foreground" if ended.endswith(" status 0") else ""
                    raise DayzeroError(ended + hint) from None
                # A server at a url is waited for only while it answers that it is loading.
                is_loading = isinstance(error, readiness.NotReady) and waited <= timeouts.idle
                if not (self._launchers or is_loading):
                    raise DayzeroError(f"{error}; start it, or correct the url") from None
                if waited > timeouts.start:
                    raise DayzeroError(
                        f"not ready within its start budget of {timeouts.start:g} s (timeouts.start): {error}"
                    ) from None
                if time.monotonic() - last_progress_at > _PROGRESS_EVERY_S:
                    last_progress_at = time.monotonic()
                    doing = last_words(self._logs) or str(error)
                    say(f"still starting after {waited:.0f} s: {doing[:200]}")
                    if isinstance(error, Unreachable) and len(self._launchers) == 1:
                        (only,) = self._launchers.values()
                        readiness.refuse_other_port(self._logs[0], only.address[1], only.process.command)
                time.sleep(min(0.1 + waited / 50, 2))

    def _add_probes(self, probes: list[ProbeResult]) -> None:
        """Record the results, and raise if one failed."""
        self._update_record(probes=self.record.probes + probes)
        if failed := [probe for probe in probes if probe.status == "fail" and not probe.waived]:
            lines = [f"probe {probe.name} failed: {probe.summary}\n{probe.remedy}" for probe in failed]
            raise DayzeroError("\n".join(map(str.strip, lines)))

    def vllm_client(self) -> str:
        """The path of the `vllm` program: the engine's own if that is on this host, else the one on PATH."""
        local = [launcher for launcher in self._launchers.values() if launcher.kind == "process"]
        pythons = [launcher.shell.python for launcher in local]
        prefixes = [launcher.launch.prepared.prefix for launcher in local]
        folders = [Path(python).parent for python in pythons if "/" in python]
        folders += [prefix / "bin" for prefix in prefixes if prefix]
        return shutil.which("vllm", path=os.pathsep.join(map(str, folders))) or "vllm"

    def ended(self) -> str | None:
        """How the first process that has ended did so, or None if all are running."""
        for name, launcher in self._launchers.items():
            if how := launcher.ended():
                return f"it {how}" if name == MAIN else f"{name} {how}"
        return None

    def trouble(self, *, suspect: bool) -> str | None:
        """Why the server can no longer serve, or None if it can.

        With `suspect`, as after a failed round, running is not enough: it must also generate a token.
        """
        if suspect and not self.ended():
            try:
                readiness.require_token(self.endpoint, self.deployment.timeouts.idle)
            except DayzeroError as error:
                # A dying process closes its sockets before it is gone, and before a kubelet says why.
                lag = max((launcher.lag for launcher in self._launchers.values()), default=0)
                wait_until(self.ended, lag)
                return self.ended() or f"it stopped generating ({error})"
        return self.ended()

    def stop(self, died: str | None = None) -> None:
        if self.record.ended_at:
            return
        with ExitStack() as stops:
            for launcher in self._launchers.values():
                stops.callback(launcher.stop)
            if self.monitor:
                stops.callback(self.monitor.close)
        with suppress(OSError):
            died = died and with_logs(f"the server died: {died}", self._logs)
            self._update_record(ended_at=time.time(), died=died)

    def _update_record(self, **changes: Any) -> None:
        """Change the record and write it. It changes in memory first, so it is right even on a full disk."""
        self.record = self.record.model_copy(update=changes).masked(self.deployment.secrets())
        self.record.write(self.folder / "start.json")
