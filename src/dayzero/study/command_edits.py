"""Edits a pasted serving command: its layout, and the server's flags and variables."""

import json
import re
from bisect import bisect
from collections.abc import Collection, Iterator, Mapping

from dayzero.engines.registry import usual_spelling
from dayzero.study.command import parse_command
from dayzero.study.command_arguments import Flag, Invocation, assignments_of, read_flags
from dayzero.study.command_syntax import (
    Edit,
    SimpleCommand,
    Word,
    comments,
    edited,
    expansions,
    simple_commands,
    without_layout,
)


def tidy(command: str) -> str:
    """Undo what copying from a web page does to a command. Stored keys hash the result."""
    command = re.sub(r"\\[ \t]+\n", "\\\\\n", command.replace("\r\n", "\n")).strip()
    # A plain or folded YAML scalar turns a continuation's line break into a space.
    command = re.sub(r"(?<= )\\ +(?=-)", "", command)
    # Bash would pass on a backslash at the very end as an argument.
    return re.sub(r"(?<=\S)(?:\s+\\)+\Z", "", command) if command.endswith("\\") else command


def mended(command: str) -> str:
    """Remove a shell's prompt, and the comments and empty lines that would end a continued command early."""
    command = re.sub(r"\\[ \t]+#.*(?=\n\s*[-#]|\Z)", r"\\", tidy(command).removeprefix("$ "))
    return tidy(re.sub(r"\\\n(?:[ \t]*(?:#.*)?\n)+(?=[ \t]*--?[A-Za-z])", "\\\\\n", command))


def canonical(command: str) -> str:
    """Return a form of the command for comparing, not for running.

    It ignores spaces, comments, line wraps, `--a=b` against `--a b`, and the order of different flags of
    the server.
    """
    command = without_layout(tidy(command))
    edits = [_sort_arguments(call) for call in parse_command(command).calls if call.flags]
    return edited(command, filter(None, edits))


def _sort_arguments(call: Invocation) -> Edit | None:
    start, end = call.flags[0].word.start, call.arguments[-1].end
    if call.source[start:end] != " ".join(word.raw for word in call.arguments if word.start >= start):
        return None  # there is a redirection between the arguments
    # Each positional word starts a new section. No flag may move past $EXTRA, which may set it too.
    openers = [word for word in call.positionals if word.start >= start]
    arguments = [(section, "", word.raw) for section, word in enumerate(openers, 1)]
    for flag in call.flags:
        # Flags that set the same option get the same key, and so keep their order.
        key = re.sub(r"^--(?:no-)?(?:enable-|disable-)?", "--", usual_spelling(flag.name.partition(".")[0]))
        text = " ".join([flag.word.text.partition("=")[0], *(value.raw for value in flag.values)])
        arguments.append((bisect(openers, flag.word.start, key=lambda word: word.start), key, text))
    return start, end, " ".join(text for *_, text in sorted(arguments, key=lambda argument: argument[:2]))


def quoting(command: str, variables: Collection[str]) -> str:
    """Put quotes around these variables where recipes leave them out, since a path may hold a space."""
    edits = []
    for found in expansions(command):
        text = command[found.start : found.end]
        if found.name in variables and not found.quoted and text in (f"${found.name}", f"${{{found.name}}}"):
            edits.append((found.start, found.end, f'"{text}"'))
    return edited(command, edits)


def with_arguments_in_place(command: str) -> str:
    """Write out the arguments that a server gets from an array, or from a variable that holds flags."""
    parsed, edits = parse_command(command), []
    for call in parsed.calls:
        for word in call.command.words:
            match = re.fullmatch(r'"?\$\{(\w+)\[@\]\}"?|\$\{?(\w+)\}?', word.raw)
            name = match[1] or match[2] if match else ""
            assigned = [pair for pair in parsed.assignments if pair[1].partition()[0].rstrip("+") == name]
            if len(assigned) != 1 or assigned[0][0].conditional or assigned[0][1].start > word.start:
                continue
            value = assigned[0][1].partition()[1].raw
            is_array = match and match[1] and value.startswith("(")
            if is_array or re.fullmatch(r"""(["'])(.*\s)?--[^"'`;&|<>()#]*(?<!\\)\1""", value, re.S):
                words = [inner.raw for inner in _words_in(value[1:-1], 0)]
                if is_array or not re.search(r"""["'`;&|<>()#{]""", " ".join(words)):
                    edits.append((word.start, word.end, " ".join(words)))
                    if sum(found.name == name for found in expansions(command)) == 1:
                        edits += without_assignments(call, name)
    return tidy(edited(command, edits)) if edits else command


def without_assignments(call: Invocation, name: str) -> Iterator[Edit]:
    """The edits that remove the assignments to a variable before a call."""
    for step in call.whole.steps:
        assigned = assignments_of(step) if step.start < call.command.start else []
        for word in (word for word in assigned if word.partition()[0] == name):
            if len(assigned) > 1:
                yield word.start, word.end, ""
            elif step.conditional:  # a branch may not be empty
                yield step.start, step.end, ":"
            else:
                separator = re.match(r"[ \t]*(?:;|&&)?\s*", call.source[step.end :])
                yield step.start, step.end + (separator.end() if separator else 0), ""


def with_flags(command: str, flags: Mapping[str, object]) -> str:
    """Set the server's flags to other values: True is a bare flag, and False or None removes one."""
    for name, value in flags.items():
        command = tidy(command)
        calls = parse_command(command).calls
        if not calls:
            raise ValueError(f"the command calls no program that could take {name}")
        text = _flag_text(name, value)
        command = edited(command, {edit for call in calls for edit in _flag_edits(call, name, text)})
    return tidy(command)


def flag_setting(command: str, name: str) -> str | bool | None:
    """What the server is given for a flag, in any spelling: its value, True if it is bare, or None."""
    call = parse_command(tidy(command)).server
    flags = _flags_with_variables(call) if call else []
    same = [flag for flag in flags if usual_spelling(flag.name) == usual_spelling(name)]
    if not same:
        return None
    return " ".join(word.text for word in same[-1].values) if same[-1].values else True


def variable_setting(command: str, name: str) -> str | None:
    """The last value that the command itself assigns to a variable."""
    assignments = _assignments_to(tidy(command), name)
    return assignments[-1][1].partition()[1].text if assignments else None


def with_variable(command: str, name: str, value: str | None) -> str:
    """Change the command's own assignments to a variable, which would override `env`. None removes them."""
    command = tidy(command)
    edits = []
    for simple, word in _assignments_to(command, name):
        text = "" if value is None else f"{name}={_shell_word(value)}"
        _require_fit(simple, name, text)
        if not text and assignments_of(simple) == [word]:  # a bare `export` would print every variable
            edits.append((simple.start, simple.end, f"unset {name}"))
        else:
            edits.append((word.start, word.end, text))
    return tidy(edited(command, edits))


def _assignments_to(command: str, name: str) -> list[tuple[SimpleCommand, Word]]:
    return [(step, word) for step, word in parse_command(command).assignments if word.partition()[0] == name]


def _require_fit(step: SimpleCommand, name: str, text: str) -> None:
    if step.quote and step.quote in text:
        raise ValueError(f"the value of {name} cannot go inside the quotes of `bash -c`; remove that wrapper")


def _flag_text(name: str, value: object) -> str:
    if value is None or isinstance(value, bool):
        return name if value else ""
    return f"{name} {_shell_word(json.dumps(value) if isinstance(value, dict | list) else str(value))}"


def _shell_word(value: str) -> str:
    """Quoted only where it must be, so that $VARIABLE is still expanded."""
    if re.fullmatch(r"[\w./:,=${}+-]+", value):
        return value
    quoted = "'{}'".format(value.replace("'", "'\\''"))
    return re.sub(r"\$(\w*MODEL\b|\{\w*MODEL\})", r"""'"\g<0>"'""", quoted)


def _flag_edits(call: Invocation, name: str, text: str) -> list[Edit]:
    _require_fit(call.command, name, text)
    spelled = name.replace("_", "-")
    # A value with quotes cannot go into a variable such as $EXTRA: the engine would receive the quotes.
    flags = call.flags if "'" in text else _flags_with_variables(call)
    same = [flag for flag in flags if usual_spelling(flag.name) == usual_spelling(name)]
    replaced = [flag for flag in same if flag.name == spelled or not text]
    if replaced:
        # The flag is also replaced in comments that mention it. Stored keys hash the resulting text.
        for comment in comments(call.source):
            replaced += [one for one in _flags_in(comment.raw[1:], comment.start + 1) if one.name == spelled]
    edits = [(flag.word.start, flag.end, text) for flag in replaced]
    # The engine obeys the last one, so the new value must come after any other spelling.
    if text and (not same or same[-1].name != spelled):
        edits.append((_end_of_arguments(call), _end_of_arguments(call), f" {text}"))
    return edits


def _flags_with_variables(call: Invocation) -> list[Flag]:
    """The call's flags in order, including those inside a variable such as $EXTRA or "${ARGS[@]}"."""
    by_position = [(flag.word.start, flag) for flag in call.flags]
    before = [command for command in call.whole.steps if command.end < call.command.start]
    values = dict(word.partition() for command in before for word in assignments_of(command))
    for word in call.arguments:
        for name in parse_command(word.raw).variables_read & values.keys():
            value = values[name]
            if value.raw.startswith(("'", '"', "(")) and not call.command.conditional:
                by_position += [(word.start, flag) for flag in _flags_in(value.raw[1:-1], value.start + 1)]
    return [flag for _, flag in sorted(by_position, key=lambda pair: pair[0])]


def _flags_in(text: str, offset: int) -> list[Flag]:
    return read_flags(_words_in(text, offset))


def _words_in(text: str, offset: int) -> list[Word]:
    # The no-op program `:` makes bash read the text as arguments.
    lines = simple_commands(f": {text}", offset - 2)
    return [word for line in lines for word in (*line.assignments, *line.words)][1:]


def _end_of_arguments(call: Invocation) -> int:
    """Find where a new flag is added.

    If the command ends in redirections, the flag goes after them. Bash allows that, and stored keys hash it.
    """
    only_redirections = re.fullmatch(
        r"(?:(?:[ \t]|\\\n)*[\d&]?>[>&]? *[^\s;&|#)]+)+", call.source[call.command.end :]
    )
    return len(call.source) if only_redirections and not call.command.quote else call.command.end
