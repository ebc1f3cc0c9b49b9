"""Markup that a parser should have taken out of an answer. The shapes are those that vLLM's parsers read."""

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


def find(answer: str, known: re.Pattern[str], own: Sequence[str]) -> str | None:
    """The first marker. Give it a stream's joined text, so that one split across chunks is found too."""
    match = re.search("|".join([known.pattern, *map(re.escape, own)]), answer, known.flags)
    return match[0] if match else None
