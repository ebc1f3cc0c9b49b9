"""Makes a command's server stay up and listen where dayzero looks, or finds why it cannot."""

import json
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from dayzero.engines.registry import COMMAND_LINES, MEANINGS, SEVERAL_NODES_FLAGS
from dayzero.hardware.vendors import VENDORS
from dayzero.study.command import parse_command
from dayzero.study.command_arguments import NOT_SERVERS, Invocation
from dayzero.study.command_review import FREE_PORT, Change, Outcomes, Refusal, Remark, Review
from dayzero.study.command_syntax import CONTAINER_PROGRAMS, SimpleCommand, Word, expansions
from dayzero.study.fields import variable

_WATCHING_PROGRAMS = ("break", "continue", "false", "date", *(vendor.tool for vendor in VENDORS.values()))
_WITHOUT_HTTP = ("ray", "nats-server", "redis-server", "mooncake_master", "lmcache_server")
_LONG_SLEEP = re.compile(r"inf\w*|\d{4,}s?|\d+[mhd]|\$.*")
_INPUT_FLAG = re.compile("config$|template|plugin|api-options")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
# Bash, Slurm or dayzero sets these, or they hold further flags and may be empty.
_MAY_BE_UNSET = re.compile(
    r"\$\{?(MODEL\b|SLURM|HOSTNAME|RANDOM|E?UID|PWD|\w*(ARGS|FLAGS|OPT(ION)?S|EXTRA))", re.I
)


class ServingReview(Review):
    """The review of a whole command. Its `call` is the last call of a server."""

    def outcomes(self) -> Outcomes:
        calls, routers = self.call.whole.calls, self._routers()
        if refusal := self._never_starts() or self._hidden_engine():
            yield Refusal(refusal)
            return
        yield from self._stay_up(routers)
        for call in calls:
            review = replace(self, call=call)
            yield from review._wrong_values()
            yield from review._gpus()
            if self.here and call.engine:
                yield from review._unset_variables()
        has_port = self.process.port or self.reads("PORT")
        if routers and not has_port and routers[-1].value("--port"):
            yield from replace(self, call=routers[-1])._port()
        elif routers and not has_port:
            program = routers[-1].program[-1].text
            yield Refusal(f"{program} runs beside the server; state the port for the load with `port:`")
        elif len(calls) > 1 and any(call.command.ampersand for call in calls):
            if not has_port:
                yield Refusal("it starts several servers; state the one that gets the load with `port:`")
        elif not routers and self.call.name not in CONTAINER_PROGRAMS:
            for call in calls:
                yield from replace(self, call=call)._listen()
        if re.match(r"(?:\s|\\\n)*[1&]?>>? *[^&\s]", self.call.source[self.call.command.end :]):
            yield Remark("its output goes to a file, so dayzero cannot name the cause of a failed start")

    def _never_starts(self) -> str | None:
        def is_server(call: Invocation) -> bool:
            is_alike = call.name == self.call.name and call.flag("--port") and not _is_client(call)
            return bool(call.engine or is_alike) and call.command.start <= self.call.command.start

        servers = [call.command for call in self.call.whole.programs if is_server(call)]
        for first, second in pairwise(servers):
            is_fallback = "||" in self.call.source[first.end : second.start]
            if not (first.ampersand or first.conditional or is_fallback):
                return (
                    "its second server would start only when the first has ended; keep one, give each a "
                    "deployment, or start them together with `processes:` or `nodes:`"
                )
        return None

    def _hidden_engine(self) -> str | None:
        """Find an engine in the quoted text that `eval`, `ssh` or `tmux` would run."""
        if self.call.engine or self.process.port or "PORT" in self.call.source:
            return None
        texts = [word.text for step in self.call.whole.steps for word in (*step.assignments, *step.words)]
        for program in (program for facts in COMMAND_LINES.values() for program in facts.programs):
            if any(f"{program} " in text for text in texts):
                return f"the call of {program} is inside quotes, where it cannot be read; write it directly"
        return None

    def _routers(self) -> list[Invocation]:
        """What runs beside an engine in the background, and may be a server too."""
        start = self.call.command.ampersand or len(self.call.source)
        return [
            call
            for call in self.call.whole.programs
            if call.command.start > start
            and not call.command.piped
            and call.name not in (*NOT_SERVERS, *_WATCHING_PROGRAMS)
            and not _is_client(call)
        ]

    def _stay_up(self, routers: list[Invocation]) -> Outcomes:
        source, last = self.call.source, [self.call, *routers][-1].command
        later = (step for step in self.call.whole.steps if step.start > last.end)
        if last.ampersand is None or any(_keeps_shell_alive(step, source) for step in later):
            return
        if last.quote:
            yield Change("the server stays in the foreground", [(last.ampersand, last.ampersand + 1, "")])
        elif routers or len(self.call.whole.calls) > 1 or last.conditional:
            yield Change("`wait` keeps the servers running", [(len(source), len(source), "\nwait")])
        else:
            text = "the server stays in the foreground and dayzero keeps its log; what followed is left out"
            yield Change(text, [(last.end, len(source), "")])

    def _listen(self) -> Outcomes:
        facts, is_last = self.call.facts, self.name == list(self.deployment.launches)[-1]
        silent = self._flag_like(facts.without_http) if facts else self.call.name in _WITHOUT_HTTP
        is_alone = len(self.deployment.launches) == 1 and len(self.call.whole.calls) == 1
        is_helper = silent or not (facts or is_last or self._has_address())
        if is_helper and self.deployment.processes and not self.call.command.conditional:
            if is_last:
                yield Refusal("it serves no HTTP, but the last process gets the load; move it up")
            elif self.call.name == "ray" and not self.call.flag("--block"):
                yield Change("--block keeps ray running", [self.adding("--block")])
            elif self.process.ready is None:
                yield Change(f"{self.name} serves no HTTP, and is not asked", process_keys={"ready": False})
            return
        if facts and is_alone and (flag := silent or self._flag_like(facts.without_generation)):
            yield Refusal(f"with {flag} this server alone answers no request for text")
        if facts and is_alone and (flag := self._waits_for_other_nodes()):
            remedy = "start them all with `nodes:` or `processes:`, or by hand and give the `url`"
            yield Refusal(f"with {flag} this server waits for other nodes; {remedy}")
        yield from self._port()
        yield from self._shared_port()
        yield from self._host()
        if not facts and is_alone:
            yield Remark(f"dayzero does not know the flags of {self.call.program[-1].text}")

    def _has_address(self) -> bool:
        """Whether anything says at which port this process listens, so that it could be asked there."""
        is_named = variable(self.name, "PORT") in str(self.deployment.stated())
        may_read_it = self.reads("PORT") or self.call.script
        return bool(is_named or may_read_it or self.process.port or self.call.flag("--port"))

    def _waits_for_other_nodes(self) -> str | None:
        """The flag that makes it one of several nodes, unless the command may start the others."""
        if re.search(r"\b(srun|mpirun|ssh|ray|SLURM\w*)\b", self.call.source):
            return None
        if (nodes := self._number("--nnodes") or 1) > 1:
            return f"--nnodes {nodes}" if not self._number("--node-rank") else None
        local = self._number("--data-parallel-size-local", "-dpl")
        size = self._number(*MEANINGS["Data parallel size"]) or 1
        return f"--data-parallel-size-local {local}" if local is not None and local < size else None

    def _number(self, *flags: str) -> int | None:
        text = self.stated(self.call.value(*flags))
        return int(text) if text and text.isdecimal() else None

    def _shared_port(self) -> Outcomes:
        if not self.process.port or not self.deployment.processes or self.deployment.kubernetes:
            return
        place = self.process.host, self.process.port
        first = next(name for name, one in self.deployment.launches.items() if (one.host, one.port) == place)
        if first != self.name:
            yield Refusal(f"{first} has port {self.process.port} too; give one another port, or a `host`")

    def _flag_like(self, patterns: tuple[str, ...]) -> str | None:
        texts = (" ".join([flag.name, *(word.text for word in flag.values)]) for flag in self.call.flags)
        return next((text for text in texts if any(re.fullmatch(one, text) for one in patterns)), None)

    def _port(self) -> Outcomes:
        facts, word = self.call.facts, self.call.value("--port")
        if word:
            value, is_ours = self.stated(word), "PORT" in parse_command(word.raw).variables_read
            if value == self.port or (value is None and (is_ours or self.process.port)):
                return
            if value and value.isdecimal() and not self.process.port:
                yield Change(f"the recipe's own port {value} is used", process_keys={"port": int(value)})
            elif value and not is_ours:
                yield Refusal(f"the command listens on port {value}, but `port` is {self.port}; keep one")
            elif not (value is None and re.search(r"_PORT\}?$", word.text) and self.deployment.processes):
                yield Change(f"$PORT stands for {word.raw}", self.replacing(word, "PORT"))
        elif facts:
            default = str(facts.default_port)
            is_stated = self.port != FREE_PORT or self.reads("PORT")
            if self.port == default or (is_stated and self.may_be_set_elsewhere("--port")):
                return
            commands = " ".join(process.command for process in self.deployment.launches.values())
            if not is_stated and re.search(rf"[:\s]{default}\b", commands):
                yield Change(f"the engine's own port {default} is used", process_keys={"port": int(default)})
            else:
                flags = "--port $PORT" if self.call.flag("--host") else "--host $HOST --port $PORT"
                yield Change(f"{flags} is added, for a port that is free", [self.adding(flags)])
        elif self.port == FREE_PORT and not self.reads("PORT"):
            remedy = "pass it on to the server, or state the script's port with `port:`"
            if any("PORT" not in call.whole.variables_read for call in self.calls_in_script()):
                yield Refusal(f"neither the command nor its script reads $PORT; {remedy}")

    def _host(self) -> Outcomes:
        facts, word = self.call.facts, self.call.value("--host")
        if facts and word and (host := self.stated(word)) is not None:
            is_foreign = host not in (*_LOOPBACK, "0.0.0.0", "::") and len(self.deployment.launches) == 1
            if is_foreign or (host in _LOOPBACK and self._has_own_network()):
                yield Change(f"$HOST stands for {word.raw}", self.replacing(word, "HOST"))
        is_on_loopback = facts and facts.binds_loopback and not (word or self.may_be_set_elsewhere("--host"))
        if is_on_loopback and self._has_own_network():
            yield Change("--host $HOST is added, to reach the container", [self.adding("--host $HOST")])

    def _has_own_network(self) -> bool:
        deployment, container = self.deployment, self.deployment.container
        if deployment.kubernetes:
            return True
        if not self.process.image or len(deployment.launches) > 1 or deployment.uses_apptainer:
            return False
        return not container or not (container.network or "--net" in " ".join(container.options))

    def _wrong_values(self) -> Outcomes:
        """Refuse broken JSON, and a file that the engine would not find on this machine."""
        has_our_files = self.here and self.call.engine and not self.process.image
        for flag in (flag for flag in self.call.flags if flag.values):
            text = self.value(flag.values[0]) or ""
            # Bash takes the quotes out of JSON that has none around it.
            if text and any(re.match(r'\{\s*"', form) for form in (text, flag.values[0].raw)):
                try:
                    json.loads(text)
                except (ValueError, RecursionError):
                    yield Refusal(f"the value of {flag.name} is not valid JSON; check its commas and quotes")
            is_input = _INPUT_FLAG.search(flag.name) and re.fullmatch(r"[\w./-]+\.(ya?ml|jinja|py)", text)
            if is_input and has_our_files and not (Path(text).exists() or self.call.whole.may_make(text)):
                yield Refusal(f"there is no {text}, which {flag.name} names; put it there")

    def _unset_variables(self) -> Outcomes:
        assignments = [word for _, word in self.call.whole.assignments]
        words = [word.partition()[1] for word in assignments if re.search(r"=\$\d", word.raw)]
        words += filter(None, [self.call.model, *(flag.values[0] for flag in self.call.flags if flag.values)])
        # A variable may be one part of a word, as in a path or in JSON, unless the command made it empty.
        assigned = {word.partition()[0] for word in assignments}
        parts = (word.raw[one.start : one.end] for word in words for one in expansions(word.raw))
        words += [Word(text, 0) for text in parts if text.strip("${}") not in assigned]
        passed_on = (text for name, text in self.process.env.items() if text.strip("${}") != name)
        words += [Word(text, 0) for text in passed_on if re.fullmatch(r"\$\{?[A-Z_]+\}?", text)]
        needed = (word for word in words if "$" in word.raw and not _MAY_BE_UNSET.search(word.raw))
        if unset := dict.fromkeys(word.text for word in needed if self._is_empty(word)):
            yield Refusal(f"not set: {', '.join(unset)}; export each, or write its value")

    def _is_empty(self, word: Word) -> bool:
        """Whether a word is empty. A command has no arguments, so $1 is, whatever `source` has set."""
        if not re.fullmatch(r"\$\d", word.text):
            return self.value(word) == ""
        return not (self.call.command.quote or re.search(r"\(\) *\{|\bfunction |\bset --", self.call.source))

    def _amd_gpus(self) -> Outcomes:
        deployment, pod = self.deployment, self.deployment.kubernetes
        asks_for_nvidia = not pod.gpu_resource if pod else self.process.devices or deployment.expect.stated()
        options = " ".join(deployment.container.options) if deployment.container else ""
        has_devices = pod or deployment.uses_apptainer or re.search("kfd|amd|privileged", options)
        if asks_for_nvidia:
            remedy = "set kubernetes.gpu_resource: amd.com/gpu" if pod else "remove `devices` and `expect`"
            yield Refusal(f"a ROCm image would be given NVIDIA's GPUs; {remedy}")
        elif self.call.engine and not has_devices:
            remedy = "add container: {options: [--device=/dev/kfd, --device=/dev/dri]}"
            yield Refusal(f"a ROCm image would see no GPU; {remedy}")

    def _gpus(self) -> Outcomes:
        deployment, pod = self.deployment, self.deployment.kubernetes
        if "rocm" in (self.process.image or "") and deployment.expect.accelerator != "none":
            yield from self._amd_gpus()
        size = self.value(self.call.value(*MEANINGS["Tensor parallel size"])) or ""
        count = len(self.process.devices or ())
        if pod and not count and deployment.expect.accelerator != "none" and not (pod.limits or pod.patch):
            count = deployment.expect.count or 1
        may_use_other_gpus = (
            deployment.nodes > 1
            or self.call.flag(*SEVERAL_NODES_FLAGS)
            or re.search(r"\bray\b|VISIBLE_DEVICES", self.call.source)
        )
        if self.call.engine and not may_use_other_gpus and size.isdecimal() and int(size) > count > 0:
            yield Refusal(f"the tensor parallel size is {size}, but it gets {count}; list {size} `devices`")


def _is_client(call: Invocation) -> bool:
    return bool(re.search("bench|eval|client", " ".join(word.text for word in call.command.words[:3])))


def _keeps_shell_alive(command: SimpleCommand, source: str) -> bool:
    """Whether the command keeps its shell alive while a server runs in the background."""
    texts = [word.text for word in command.words]
    if command.name == "sleep":
        return bool(_LONG_SLEEP.fullmatch(texts[-1]))
    if command.name == "tail":
        return any(re.match(r"-\w*[fF]|--follow", text) for text in texts)
    loops = source[: command.start].rstrip().endswith("while")
    return command.name == "wait" or (loops and "curl" not in texts)  # with curl, it only awaits the server
