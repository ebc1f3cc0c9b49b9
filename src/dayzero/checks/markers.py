"""Finds markup that a parser should have removed from an answer, in the forms that vLLM's parsers read."""

import re
from collections.abc import Sequence

REASONING = re.compile(
    r"</?(?:\w{1,20}[:|])?(?:think\w{0,10}|thought|reasoning)(?::\w{1,20})?>"  # <think>, </mm:think>
    r"|<[|｜]\w{0,20}(?:think|thought)\w{0,20}[|｜]>"  # <|START_THINKING|>
    r"|<\|channel\|?>|<channel\|>|<\|(?:open|close)\|>think|\[/?THINK\]|◁/?think▷",
    re.I,
)
TOOLS = re.compile(
    r"<[/|｜]{0,2}[\w:|｜]{0,20}(?:tool|function)[_▁]?call[\w▁:]{0,20}[|｜]?>"  # <tool_call>, <｜tool▁sep｜>
    r"|</?(?:function|invoke|parameter)(?:>|=| name=)|</?arg_(?:key|value)>|\[TOOL_CALLS\]"
    r"|<\|(?:python_tag|python_start|action_start|start_action|tools_prefix)\|>|\bto=functions\.",
    re.I,
)
BARE_CALL = re.compile(r'\{\s*"name"\s*:\s*"\w+"\s*,\s*"(?:arguments|parameters)"\s*:')
_CLOSING = re.compile(r"/|close|end", re.I)
_OPENING = re.compile(r"think|thought|reasoning", re.I)


def find(answer: str, known: re.Pattern[str], own: Sequence[str]) -> str | None:
    """Find the first marker. Pass a stream's joined text, since a marker may be split across chunks."""
    match = re.search("|".join([known.pattern, *map(re.escape, own)]), answer, known.flags)
    return match[0] if match else None


def is_unclosed_reasoning(answer: str) -> bool:
    """Whether the answer begins with a marker that opens reasoning, and has none that closes it."""
    first = REASONING.match(answer.lstrip())
    if not first or not _OPENING.search(first[0]):
        return False
    return not any(_CLOSING.search(marker[0]) for marker in REASONING.finditer(answer))


def after_reasoning(text: str, own: Sequence[str]) -> str | None:
    """What follows the last marker of reasoning. None if no marker closes the reasoning."""
    found = list(re.finditer("|".join([REASONING.pattern, *map(re.escape, own)]), text, REASONING.flags))
    return text[found[-1].end() :] if found and _CLOSING.search(found[-1][0]) else None
