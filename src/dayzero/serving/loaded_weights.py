"""Finds out whether a running server loaded the verified weights. A start's record names only those."""

import posixpath
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

import psutil

from dayzero.engines.endpoint import Endpoint, Unreachable
from dayzero.engines.registry import COMMAND_LINES, RANDOM_WEIGHTS
from dayzero.errors import DayzeroError
from dayzero.records.notes import Note, note
from dayzero.serving.launchers.base import Launcher, model_variables
from dayzero.serving.launchers.container_spec import weight_mounts
from dayzero.study.command_arguments import Invocation
from dayzero.study.command_syntax import SHELLS, Word
from dayzero.study.fields import model_variable

# Status 0: $1 is $2, or a file in it. Status 3: $1 does not exist.
_SAME_FILES = '[ -e "$1" ] || exit 3; [ "$1" -ef "$2" ] || [ "$(dirname "$1")" -ef "$2" ]'


def unconfirmed_models(launchers: Collection[Launcher], endpoint: Endpoint) -> dict[str, Note]:
    """Return a caveat for each model that no process was shown to have loaded.

    Raises if a server reports that it serves something that is not even a local copy, such as a hub's name.
    """
    with_gpus = [launcher for launcher in launchers if launcher.process.devices != ()]
    serving = [launcher for launcher in with_gpus or launchers if launcher.serves_http]
    models = serving[0].launch.prepared.models if serving else {}
    if not models:
        return {}
    found = [_examine(launcher, replace(endpoint, url=launcher.url)) for launcher in serving]
    loaded = {name for names, _ in found for name in names}
    doubt = next((doubt for _, doubt in found if doubt), "")
    caveats = {
        name: note("weights_not_seen", variable=model_variable(name)) for name in models if name not in loaded
    }
    if doubt and "model" in models:
        caveats["model"] = note("other_weights", said=doubt)
    return caveats


def _examine(launcher: Launcher, endpoint: Endpoint) -> tuple[set[str], str]:
    """The verified models that one process is known to have loaded, and any reason to doubt the main one."""
    prepared, image, calls = launcher.launch.prepared, launcher.process.image, launcher.process.parsed.calls
    paths = weight_mounts(prepared)[0] if image else prepared.models
    given = {name: str(path) for name, path in paths.items()}
    engine = next((call.engine for call in calls if call.engine), None)
    if image or engine:
        env = launcher.process.env
        loaded = {name for name in given for call in calls if _is_in_arguments(call, name, given, env)}
    else:
        family = launcher.reaper.family() if launcher.reaper else []
        loaded = {name for name, path in given.items() if any(_uses(process, path) for process in family)}

    reported, is_random = _reported_weights(endpoint, engine)
    flag, value = RANDOM_WEIGHTS
    if is_random or any((word := call.value(flag)) and word.text == value for call in calls):
        return set(), f"the server made up random weights ({flag} {value})"
    # Some servers report a name and no path. That does not contradict the path in their arguments.
    is_name = reported in (endpoint.model, PurePosixPath(given.get("model", "")).name)
    if not reported or (is_name and engine and "model" in loaded):
        return loaded, ""
    if name := _model_at_path(reported, given, launcher):
        return loaded | {name}, ""
    return loaded, f"the server loaded {reported}, which is not the verified copy"


def _is_inside(path: str, folder: str) -> bool:
    return PurePosixPath(posixpath.normpath(path)).is_relative_to(folder)


def _mentions_path(argument: str, path: str) -> bool:
    """Whether the argument contains the path, alone or as in `--model=PATH` or a JSON setting."""
    return bool(re.search(rf"(?<![\w./-]){re.escape(path)}(?![\w.-])", argument))


def _is_in_arguments(call: Invocation, name: str, given: Mapping[str, str], env: Mapping[str, str]) -> bool:
    """Whether the server's own arguments hold the model's path. A shell script may ignore its arguments."""
    if call.script:
        return False
    known: dict[str, str | None] = dict(model_variables(given))
    known |= {key: Word(f'"{text}"', 0).expand(known.get) for key, text in env.items()}
    lookup = call.variables(known)
    if name == "model" and call.engine:
        value = call.model and call.model.expand(lookup)
        return bool(value and _is_inside(value, given[name]))
    return any(_mentions_path(word.expand(lookup) or "", given[name]) for word in call.arguments)


def _uses(process: psutil.Process, path: str) -> bool:
    """Whether a process other than a shell has the path as an argument, open or mapped."""
    with suppress(psutil.Error):
        if process.name() not in SHELLS and PurePosixPath(process.exe()).name not in SHELLS:
            files = [file.path for file in process.open_files()]
            files += [mapping.path for mapping in process.memory_maps()]
            is_argument = any(_mentions_path(word, path) for word in process.cmdline())
            return is_argument or any(_is_inside(file, path) for file in files)
    return False


def _reported_weights(endpoint: Endpoint, engine: str | None) -> tuple[str | None, bool]:
    """The path that the server says it loaded, and whether it says that its weights are random."""
    entries = []
    with suppress(DayzeroError):
        entries = endpoint.models()
    entry = next((entry for entry in entries if not entry.get("parent")), {})
    owners = (facts for facts in COMMAND_LINES.values() if facts.owner == entry.get("owned_by"))
    facts = next(owners, None) or COMMAND_LINES.get(engine or endpoint.engine)
    if not (facts and facts.model_key):
        return None, False
    for route in facts.model_routes:
        with suppress(Unreachable, ValueError, LookupError, TypeError):
            answer = endpoint.call(route).json()
            return str(answer[facts.model_key]), answer.get("load_format") == RANDOM_WEIGHTS[1]
    # Behind another frontend, this key may hold anything.
    path = entry.get(facts.model_key) if entry.get("owned_by") in (facts.owner, None) else None
    return (path if isinstance(path, str) else None), False


def _model_at_path(reported: str, given: Mapping[str, str], launcher: Launcher) -> str | None:
    """The name of the model that the server's path leads to, or None for other files."""
    for name, path in given.items():
        if _is_inside(reported, path):
            return name
    statuses = {
        name: launcher.shell.run(["sh", "-c", _SAME_FILES, "sh", reported, path], timeout=60).returncode
        for name, path in given.items()
    }
    if statuses.get("model") == 3 and not reported.startswith(("/", ".")) and not reported.endswith(".gguf"):
        raise DayzeroError(
            f"it serves {reported}, and not the weights that `model` pins and verifies; give the engine "
            "$MODEL, or remove `model` to measure weights that are not verified"
        )
    return next((name for name, status in statuses.items() if status == 0), None)
