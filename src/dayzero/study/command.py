"""Reads and edits a pasted serving command without modelling the engine's flags."""

import re
import subprocess
from collections.abc import Collection, Mapping

_TYPOGRAPHY = {"“": '"', "”": '"', "‘": "'", "’": "'", "—": "--", "–": "--", "\u00a0": "a plain space"}
_WORD = r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\;|&<>])+"""
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#[^\n]*"""  # and comments
_GAP = r"(?:[ \t]|\\\n)+"
_ASSIGNMENT = rf"[A-Za-z_]\w*=(?:\$\([^()]*\)|{_WORD})?"
_SETUP_LINE = re.compile(
    rf"\s*(?:#[^\n]*|(?:export|unset|source|\.|cd|ulimit)(?:{_GAP}(?:{_ASSIGNMENT}|{_WORD}))+|{_ASSIGNMENT})"
    r"[ \t]*(?:#[^\n]*)?(?:\n|;|&&)"
)
_INLINE = re.compile(rf"\s*(?:exec{_GAP})?(?:env{_GAP})?((?:{_ASSIGNMENT}{_GAP})*)({_WORD})")


def tidy(command: str) -> str:
    """Undo what copying from a web page does to a command, and refuse what a shell would misread."""
    command = re.sub(r"\\[ \t]+\n", "\\\\\n", command.replace("\r\n", "\n")).strip()
    # A plain or folded YAML scalar turns a continuation's line break into a space.
    command = re.sub(r"(?<= )\\ +(?=-)", "", command)
    unquoted = re.sub(_QUOTED, "", command)
    for typographic, plain in _TYPOGRAPHY.items():
        if typographic in unquoted or re.search(rf"[{{,]\s*{typographic}\w+[”’]\s*:", command):
            raise ValueError(
                f"has a typographic {typographic!r} (smart quote or dash); replace it with {plain}"
            )
    if stray := re.search(r"(?<!\\)\n\s*(--[\w-]+)", unquoted):
        raise ValueError(f"the line before {stray[1]} does not end in a backslash; add one")
    syntax = subprocess.run(["bash", "-n"], input=command, capture_output=True, text=True)
    if syntax.returncode or not command:
        reason = syntax.stderr.partition("\n")[0].removeprefix("bash: ") or "it is empty"
        raise ValueError(f"is not a valid shell command ({reason}); check its quotes")
    return command


def split(command: str) -> tuple[str, str]:
    """The shell lines that set up the engine's environment, and the program that is then run."""
    end = 0
    while line := _SETUP_LINE.match(command, end):
        end = line.end()
    setup = command[:end].rstrip().removesuffix("&&")
    if not (inline := _INLINE.match(command, end)):
        return setup, ""
    return setup + (f"\nexport {inline[1]}" if inline[1] else ""), inline[2]


def quoting(command: str, variables: Collection[str]) -> str:
    """Put quotes around these variables where recipes leave them out, since a path may hold a space."""

    def quote(match: re.Match[str]) -> str:
        return f'"{match[0]}"' if (match["bare"] or match["braced"]) in variables else match[0]

    return re.sub(rf"{_QUOTED}|\\.|\$(?P<bare>\w+)|\$\{{(?P<braced>\w+)\}}", quote, command)


def _flag(name: str) -> re.Pattern[str]:
    spelling = re.sub(r"(?<=\w)(\\-|_)", "[-_]", re.escape(name))
    return re.compile(rf"(?<!\S){spelling}(?:(?:=|{_GAP}(?!-\D))(?P<value>{_WORD})|(?!\S))")


def flag_value(command: str, *names: str) -> str | None:
    """The last value given to the first of these flags that the command has, without its quotes."""
    for name in names:
        if values := [match["value"] for match in _flag(name).finditer(command) if match["value"]]:
            return values[-1].strip("\"'")
    return None


def with_flags(command: str, flags: Mapping[str, object]) -> str:
    """Set flags to other values: True is a bare flag, and False or None removes one."""
    for name, value in flags.items():
        word = (
            str(value)
            if re.fullmatch(r"[\w./:,=${}+-]+", str(value))
            else "'{}'".format(str(value).replace("'", "'\\''"))
        )
        text = "" if value is None or value is False else name if value is True else f"{name} {word}"
        command, found = _flag(name).subn(text.replace("\\", "\\\\"), command)
        if text and not found:
            command = f"{command.rstrip()} {text}"
    return command
