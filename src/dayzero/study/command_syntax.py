"""Reads shell text with tree-sitter's bash grammar, as simple commands and their words. Nothing is run."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

Lookup = Callable[[str], str | None]
"""Gives a variable's value: empty if it is not set, and None if that cannot be known."""
Edit = tuple[int, int, str]
"""The start and end of a part of a command, and the text that replaces it."""

SHELLS = ("bash", "sh", "zsh", "dash")
CONTAINER_PROGRAMS = ("docker", "podman", "nerdctl", "docker-compose")
_COMMANDS = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
_SEQUENCES = ("program", "list", "pipeline", "redirected_statement")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_QUOTED = ("string", "raw_string", "ansi_c_string", "heredoc_body")
_OPERATORS = ("&&", "||", "|", "|&", "&")
_ARITHMETIC = ("_expression", "arithmetic_expansion")
_VARIABLE = re.compile(r"\$(?:\{[#!]?([A-Za-z_]\w*)\}?|([A-Za-z_]\w*))")
_PIECE = re.compile(
    r"\\.|\$(?P<bare>[A-Za-z_]\w*|[1-9])|\$\{(?P<name>\w+)(?::?[-=](?P<default>[^{}]*))?\}|.", re.S
)


@dataclass(frozen=True)
class Word:
    raw: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.raw)

    @property
    def text(self) -> str:
        """Without its quotes. Variables stay as they are written."""
        return _unquote(self.raw, None) or ""

    def expand(self, lookup: Lookup) -> str | None:
        """What a program would receive, or None if that cannot be known."""
        return _unquote(self.raw, lookup)

    def partition(self) -> tuple[str, "Word"]:
        """The two sides of NAME=value."""
        name, _, value = self.raw.partition("=")
        return name, Word(value, self.end - len(value))


@dataclass(frozen=True)
class SimpleCommand:
    assignments: tuple[Word, ...]
    words: tuple[Word, ...]
    start: int
    end: int
    conditional: bool = False
    """Whether it is in a branch, loop, function or subshell, so that its assignments may not apply."""
    piped: bool = False
    """Whether it reads the output of another command."""
    ampersand: int | None = None
    """The position of the `&` that puts it in the background."""
    quote: str = ""
    """The quote around the script of `bash -c`, if it is in one."""

    @property
    def name(self) -> str:
        return self.words[0].text if self.words else ""


@dataclass(frozen=True)
class Expansion:
    name: str
    start: int
    end: int
    quoted: bool


def edited(text: str, edits: Iterable[Edit]) -> str:
    # From the end, so that an edit does not move the positions of the others.
    for start, end, new in sorted(edits, key=lambda edit: edit[:2], reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _masked(text: str) -> str:
    """Replace a comment in backticks and a final backslash with spaces, because the grammar misreads them."""
    return re.sub(r"(?<=\s)`#[^`\n]*`|(?<=\s)\\\Z", lambda match: " " * len(match[0]), text)


@lru_cache(maxsize=64)
def _tree(text: str) -> "Node":
    import tree_sitter_bash  # imported here because a round's process reads no command
    from tree_sitter import Language, Parser

    # With one byte for each character, a node's offsets are positions in the text.
    source = _masked(text).encode("ascii", "replace")
    return Parser(Language(tree_sitter_bash.language())).parse(source).root_node


def _walk(root: "Node", stop_at: tuple[str, ...] = ()) -> Iterator["Node"]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        if node.type not in stop_at:
            pending += reversed(node.children)


def _ancestors(node: "Node") -> Iterator["Node"]:
    while parent := node.parent:
        yield parent
        node = parent


def simple_commands(text: str, offset: int = 0, quote: str = "") -> tuple[SimpleCommand, ...]:
    """List the commands in order, including those in `bash -c`, but not those in `$(...)`."""
    found = []
    for node in _walk(_tree(text), _COMMANDS + _SUBSTITUTIONS):
        if node.type not in _COMMANDS:
            continue
        parents = list(_ancestors(node))
        before = {outer.prev_sibling.type for outer in (node, *parents) if outer.prev_sibling}
        after = filter(None, (outer.next_sibling for outer in (node, *parents)))
        ampersand = next((one.start_byte + offset for one in after if one.type == "&"), None)
        for words in _lines_of_words(text, node, offset):
            assignments = tuple(takewhile(is_assignment, words))
            command = SimpleCommand(
                assignments=assignments,
                words=tuple(words[len(assignments) :]),
                start=words[0].start,
                end=words[-1].end,
                conditional=any(parent.type not in _SEQUENCES for parent in parents),
                piped=bool(before & {"|", "|&"}),
                ampersand=ampersand,
                quote=quote,
            )
            found += [command, *_script_of(command)]
    return tuple(found)


def is_assignment(word: Word) -> bool:
    return bool(re.match(r"[A-Za-z_]\w*\+?=", word.raw))


def _script_of(command: SimpleCommand) -> tuple[SimpleCommand, ...]:
    for shell, option, script in zip(command.words, command.words[1:], command.words[2:], strict=False):
        program = shell.text.rpartition("/")[2]
        if program in CONTAINER_PROGRAMS:
            break  # the script runs somewhere else
        if program in SHELLS and re.fullmatch(r"-[a-z]*c", option.raw):
            quote, inner = script.raw[0], script.raw[1:-1]
            if quote in "'\"" and script.raw.endswith(quote) and quote not in inner:
                return simple_commands(inner, script.start + 1, quote)
    return ()


def _lines_of_words(text: str, node: "Node", offset: int) -> list[list[Word]]:
    """Divide a command's nodes as bash does.

    The grammar splits some words, such as `$A/$B`, and reads on past an empty line after a backslash.
    """
    parts = [node] if node.type == "variable_assignment" else node.children
    parts = [part for part in parts if not part.type.endswith("_redirect") and part.type != "comment"]
    lines: list[list[Word]] = []
    end = None
    for part in parts + _words_after_redirects(node):
        start = part.start_byte
        if start == part.end_byte:
            continue
        gap = "\n" if end is None else text[end:start].replace("\\\n", "")
        if "\n" in gap:
            lines.append([])
        elif not gap:
            start = lines[-1].pop().start - offset
        end = part.end_byte
        lines[-1].append(Word(text[start:end], start + offset))
    return lines


def _words_after_redirects(node: "Node") -> list["Node"]:
    """Find the arguments that follow a redirection.

    The grammar reads the `--port 1` of `serve >log --port 1` as further targets of the redirection.
    """
    for parent in _ancestors(node):
        if parent.type == "redirected_statement":
            redirects = [child for child in parent.children if child.type == "file_redirect"]
            return [word for child in redirects for word in child.children_by_field_name("destination")[1:]]
        if parent.end_byte != node.end_byte:
            break
    return []


def expansions(text: str) -> list[Expansion]:
    """Each place where a variable is read. For a form like `${NAME:-x}`, the span covers only `${NAME`."""
    found = []
    for node in _walk(_tree(text)):
        start, end = node.start_byte, node.end_byte
        if node.type in ("$", "${") and (match := _VARIABLE.match(text, start)):
            quoted = any(parent.type in _QUOTED for parent in _ancestors(node))
            found.append(Expansion(match[1] or match[2], start, match.end(), quoted))
        elif node.type == "variable_name" and node.parent and node.parent.type.endswith(_ARITHMETIC):
            found.append(Expansion(text[start:end], start, end, quoted=True))
    return found


def comments(text: str) -> list[Word]:
    nodes = (node for node in _walk(_tree(text)) if node.type == "comment")
    return [Word(text[node.start_byte : node.end_byte], node.start_byte) for node in nodes]


def outside_quotes(text: str) -> str:
    """The text without its quoted parts, comments and here-documents."""
    hidden = (*_QUOTED, "comment")
    nodes = (node for node in _walk(_tree(text), hidden) if node.type in hidden)
    return edited(_masked(text), [(node.start_byte, node.end_byte, " ") for node in nodes])


def without_layout(text: str) -> str:
    """The same script with no comments, wrapped lines, empty lines or repeated spaces."""
    root = _tree(text)
    if root.has_error:
        return text
    kept_whole = (*_QUOTED, "expansion")
    masked = _masked(text)
    result = gap = previous = ""
    end = 0
    for node in _walk(root, kept_whole):
        if node.children and node.type not in kept_whole:
            continue
        gap += masked[end : node.start_byte].replace("\\\n", "")
        end = node.end_byte
        if node.type in ("comment", ";"):
            if node.type == ";":
                gap += "\n"
            continue
        if gap.strip() or node.type.startswith("heredoc_"):
            result += gap
        elif previous in _OPERATORS or node.type in _OPERATORS:
            result += " "
        elif gap and result:
            result += "\n" if "\n" in gap else " "
        result += masked[node.start_byte : end]
        gap, previous = "", node.type
    return result


def _unquote(raw: str, lookup: Lookup | None) -> str | None:
    """Remove quotes and escapes. With a `lookup`, also expand variables; None if a value is unknown."""
    if re.fullmatch(r"\$'[^\\']*'", raw):
        return raw[2:-1]
    result = quote = ""
    position = 0
    while match := _PIECE.match(raw, position):
        piece, position = match[0], match.end()
        name = match["bare"] or match["name"]
        if piece == "'" and not quote:
            literal, _, _ = raw[position:].partition("'")
            result += literal
            position += len(literal) + 1
        elif piece == '"':
            quote = "" if quote else piece
        elif piece.startswith("\\") and len(piece) == 2 and (not quote or piece[1] in '$`"\\\n'):
            result += piece[1].replace("\n", "")
        elif lookup and name:
            value = lookup(name)
            if value == "" and match["default"] is not None:
                value = _unquote(match["default"], lookup)
            if value is None:
                return None
            result += value
        elif lookup and (piece in ("$", "`") or (piece == "(" and not quote)):
            return None
        else:
            result += piece
    return result
