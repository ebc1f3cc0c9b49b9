"""Lists the engines, and joins their facts for where the engine is not known, as behind a script."""

import math
from collections.abc import Callable, Iterable
from typing import get_args

from dayzero.engines.facts import CommandLine, Engine, Meaning
from dayzero.engines.known import llama_cpp, sglang, trtllm, vllm

_FIRST = (vllm.ENGINE, sglang.ENGINE, llama_cpp.ENGINE)
ENGINES = {engine.name: engine for engine in (*_FIRST, trtllm.ENGINE, Engine("openai"))}
"""`openai` is any other server."""

ASSUMED = {engine.name: engine for engine in _FIRST}
"""The engines whose variables and context flags count for any deployment, whatever its `engine`.

Stored keys depend on that, so a new engine does not belong here.
"""

COMMAND_LINES = {name: engine.command_line for name, engine in ENGINES.items() if engine.command_line}


def _of_all(flags: Callable[[CommandLine], Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(flag for line in COMMAND_LINES.values() for flag in flags(line)))


def _flags_that_mean(meaning: Meaning) -> tuple[str, ...]:
    return _of_all(lambda line: line.meanings.get(meaning, ()))


MEANINGS: dict[Meaning, tuple[str, ...]] = {one: _flags_that_mean(one) for one in get_args(Meaning)}
CONFIG_FLAGS = _of_all(lambda line: line.config_flags)
TEMPLATE_FLAGS = _of_all(lambda line: line.template_flags)
OVERRIDE_FLAGS = _of_all(lambda line: line.override_flags)
SEVERAL_NODES_FLAGS = _of_all(lambda line: line.several_nodes_flags)
JSON_LIST_FLAGS = _of_all(lambda line: line.json_list_flags)
QUANTIZING_FLAGS = _of_all(lambda line: line.quantizing_flags)
CACHE_TYPE_FLAGS = _of_all(lambda line: line.cache_type_flags)
SPECULATION_FLAGS = _of_all(lambda line: line.speculation_flags)
API_KEY_VARIABLES = _of_all(lambda line: filter(None, [line.variables.get("--api-key")]))
RANDOM_WEIGHTS = ("--load-format", "dummy")

ENGINE_PACKAGES = tuple(sorted(engine.package for engine in ENGINES.values() if engine.package))
VARIABLE_PREFIXES = tuple(prefix for engine in ENGINES.values() for prefix in engine.variable_prefixes)

_SPELLINGS = [row for line in COMMAND_LINES.values() for row in (*line.meanings.values(), *line.spellings)]
_USUAL_SPELLINGS = {name: row[0] for row in _SPELLINGS for name in row}
PIPELINE_FLAGS = tuple(
    name for name, usual in _USUAL_SPELLINGS.items() if usual == "--pipeline-parallel-size"
)


def default_variables(start_timeout: float) -> dict[str, str]:
    """What every launched process gets, because a deployment of the engine `openai` may run any engine."""
    variables = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    for engine in ENGINES.values():
        variables |= engine.usage_statistics_off
        variables |= dict.fromkeys(engine.start_timeout_variables, str(math.ceil(start_timeout)))
    return variables


def usual_spelling(flag: str) -> str:
    flag = flag.replace("_", "-")
    return _USUAL_SPELLINGS.get(flag, flag)
