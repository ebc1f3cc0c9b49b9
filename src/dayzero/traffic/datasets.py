"""Reads a data set as conversations: a prompt, OpenAI's messages, ShareGPT's, or a list of turns."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any

import msgspec

from dayzero.errors import DayzeroError
from dayzero.study.fields import MAX_TOKENS
from dayzero.study.traffic import Columns, Dataset, TrafficFile
from dayzero.traffic import logs
from dayzero.traffic.messages import Message, Tool, openai_messages, openai_tools, text_of
from dayzero.traffic.rows import BadRow, Row, embedded_json, located, plain_key, read_rows, whole_number
from dayzero.traffic.unused import require_all_used

BUILTIN_FILE = Path(__file__).with_name("builtin.jsonl")
_SHAREGPT_KEYS = ("conversations", "conversation")
_LIST_KEYS = ("messages", *_SHAREGPT_KEYS, "turns")
_MAIN_KEYS = (*_LIST_KEYS, "prompt", "instruction")
"""The first of these that a row has is read."""
_OTHER_KEYS = ("question", "problem", "query", "text", "text_input", "input")
"""One of these is read if the row has no other."""
_SYSTEM_KEYS = ("system", "system_prompt", "instructions", "prefix")
_TOOL_KEYS = ("tools", "functions", "function")
_LENGTH_KEYS = (
    *("output_tokens", "output_length", "output_tokens_count"),
    *("max_completion_tokens", "max_output_tokens", "max_tokens"),
)
_CONSTRAINTS = ("response_format", "tool_choice")


@dataclass(frozen=True)
class Turn:
    messages: tuple[Message, ...]
    """What this turn adds to the history: a user's message or the results of tools."""
    reply: Message | None = None
    """The assistant's recorded answer."""


@dataclass(frozen=True)
class Conversation:
    place: str
    turns: tuple[Turn, ...]
    tools: tuple[Tool, ...] = ()
    output_tokens: int | None = None
    single_turn: int = 0
    """The turn that is sent where the case has no sessions. OpenAI's messages are one request, so for them
    it is the last."""
    turn_lengths: dict[int, int] = field(default_factory=dict)
    """The `output_tokens` of the turns that state their own."""
    constraints: dict[str, Any] = field(default_factory=dict)
    """The fields of the request that constrain the reply, such as `response_format`."""
    session: str | None = None
    """The id that the file gives it."""
    thread: int = 0
    """Where several rows are one conversation, the number of the first of them. `with_threads` sets it."""

    def messages(self, turn: int) -> list[Message]:
        """The request of a turn, counted from 0, with the recorded replies before it."""
        history: list[Message] = []
        for earlier in self.turns[:turn]:
            history += [*earlier.messages, earlier.reply] if earlier.reply else earlier.messages
        return [*history, *self.turns[turn].messages]


def with_threads(rows: Iterable[Conversation]) -> Iterator[Conversation]:
    """Give each row its `thread`. In a chat log, a row is one request with all the history before it.

    A row continues the last with its session's id, or else the longest earlier request that it begins with.
    Each request is continued only once, so that all the chats that open with "Hi" do not become one.
    """
    by_session: dict[str, int] = {}
    waiting: defaultdict[bytes, list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        *earlier, own = _request_digests(row)
        before = next((digest for digest in reversed(earlier) if waiting.get(digest)), None)
        thread = waiting[before].pop() if before else number
        if row.session:  # where a client names none, LiteLLM makes one up for each request
            thread = by_session.setdefault(row.session, thread)
        waiting[own].append(thread)
        yield replace(row, thread=thread)


def _request_digests(row: Conversation) -> Iterator[bytes]:
    """One for each turn up to the row's own. Replies are left out, since clients often edit them."""
    digest = hashlib.sha256()
    for turn in row.turns[: row.single_turn + 1]:
        for message in turn.messages:
            digest.update(f"{message['role']}\0{text_of(message)}\0".encode())
        yield digest.digest()


def file_of(source: TrafficFile) -> Path:
    if source.repo:
        raise DayzeroError(f"only a study fetches {source.name}; download the file, and give its path")
    return BUILTIN_FILE if source.is_builtin else Path(source.name)


def changed_at(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None


def read_dataset(dataset: Dataset) -> Iterator[Conversation]:
    """Stream the conversations of a local file, in its order."""
    path, columns = file_of(dataset), dataset.columns
    if dataset.field:
        columns = columns.model_copy(update={"prompt": (dataset.field,)})
    known = logs.top_keys(columns.prompt) or {*_MAIN_KEYS, *_OTHER_KEYS, *logs.REQUEST_KEYS[:-1]}
    expected = (
        f"a column named {next(iter(columns.prompt), 'prompt')}; name the column with `field`, "
        "or, if each line is a prompt, put a line with the word prompt above them"
    )
    is_empty = True
    for place, row in read_rows(path, dataset.encoding, known.intersection, expected):
        try:
            conversation = conversation_of(place, logs.with_request(row), columns)
        except BadRow as problem:
            raise located(path, place, problem) from None
        if conversation.turns:
            is_empty = False
            yield conversation
    if is_empty:
        raise DayzeroError(f"{path}: holds no prompts")


def conversation_of(place: str, row: Row, columns: Columns, *, is_logged: bool = False) -> Conversation:
    """Read one row. A logged row is a whole request, so its other columns are only about that."""
    ignored = logs.top_keys(columns.ignore)
    row = {key: value for key, value in row.items() if value is not None and key not in ignored}
    if row.get("previous_response_id"):
        raise BadRow("its history is not in the file, but behind previous_response_id; remove such rows")
    if columns.prompt and all(logs.named(row, title) is None for title in columns.prompt):
        raise BadRow(f"it has no {columns.prompt[0]}, only {', '.join(row):.200}; name the right column")
    titles = columns.prompt if len(columns.prompt) > 1 else _prompt_keys(row, columns.prompt)
    key, values = plain_key(titles[0]), [logs.named(row, title) for title in titles]
    if key in _LIST_KEYS:
        values[0] = embedded_json(key, values[0])
    turn_lengths, text, is_one_request = {}, None, False
    if len(values) > 1 or not isinstance(values[0], list):
        turns = [_user_turn(key, text := _joined(values))]
    elif questions := _questions(values[0]):
        turns = [_user_turn(key, question.get("text")) for question in questions]
        turn_lengths = {
            turn: length for turn, question in enumerate(questions) if (length := _length(question))
        }
        text = turns[0].messages[0]["content"]
    else:
        turns, is_one_request = _recorded_turns(key, values[0]), key not in _SHAREGPT_KEYS
    if not is_logged:
        stated = (*titles, *filter(None, [columns.system]))
        require_all_used(row, {*logs.top_keys(stated), *_SYSTEM_KEYS, *_TOOL_KEYS, *logs.REQUEST_KEYS}, text)
    session = logs.named(row, columns.session or "session_id")
    conversation = Conversation(
        place,
        _with_system(turns, logs.named(row, columns.system) if columns.system else _first(row, _SYSTEM_KEYS)),
        openai_tools(row.get("tools") or _functions(row)),
        None if is_logged else _length(row, columns.output_tokens),
        len(turns) - 1 if is_one_request else 0,
        turn_lengths,
        {key: _parsed(key, row[key]) for key in _CONSTRAINTS if row.get(key, "auto") != "auto"},
        str(session) if session else None,
    )
    try:
        logs.require_whole(msgspec.json.encode(conversation))
    except UnicodeEncodeError:
        raise BadRow("it holds half of a surrogate pair, such as \\ud83d; correct or remove that") from None
    return conversation


def _first(row: Row, keys: tuple[str, ...]) -> Any:
    return next((row[key] for key in keys if row.get(key)), None)


def _prompt_keys(row: Row, stated: tuple[str, ...]) -> tuple[str, ...]:
    """The keys that make the prompt, in order. It may add one to the row."""
    main = [key for key in _MAIN_KEYS if key in row][:1]
    found = list(stated) or main or [key for key in _OTHER_KEYS if key in row]
    if len(found) > 1:
        raise BadRow(f"{' or '.join(found)} could be the prompt; choose with `field` or `columns`")
    has_context = isinstance(row.get("context"), str)
    if not found and not has_context:
        for key in logs.REQUEST_KEYS:  # a spreadsheet cuts a long cell short
            _parsed(key, row.get(key))
        raise BadRow(f"it has no prompt, only {', '.join(row):.200}; add one, or name the key with `field`")
    if found == ["instruction"]:  # Alpaca, Dolly and Self-Instruct keep apart the text that it is about
        instances = row.get("instances")
        if isinstance(instances, list) and len(instances) == 1 and isinstance(instances[0], dict):
            row.setdefault("input", row.pop("instances")[0].get("input"))
        return "instruction", "input", "context"
    prompt = logs.named(row, found[0]) if found else ""
    if has_context and isinstance(prompt, str) and row["context"] not in prompt and found != ["messages"]:
        return "context", *found  # as in LongBench and SQuAD
    return tuple(found) or ("context",)


def _joined(values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    parts = (value for value in values if value not in (None, ""))
    as_json = partial(json.dumps, ensure_ascii=False, default=str)
    return "\n\n".join(part if isinstance(part, str) else as_json(part) for part in parts)


def _questions(items: list[Any]) -> list[Row]:
    """A user's turns, if the items are that: texts as in MT-Bench, or objects as in AIPerf's files."""
    questions = [{"text": item} if isinstance(item, str) else item for item in items]
    are_turns = all(isinstance(item, dict) and "text" in item and "role" not in item for item in questions)
    for question in questions if are_turns else ():
        require_all_used(question, {"text"}, None)
    return questions if are_turns else []


def _user_turn(key: str, text: object) -> Turn:
    if not isinstance(text, str) or not text.strip():
        raise BadRow(f"{key} must be text that is not empty")
    return Turn(({"role": "user", "content": text},))


def _recorded_turns(key: str, items: list[Any]) -> list[Turn]:
    """Split messages at each reply."""
    if items and all(isinstance(item, list) for item in items):  # BFCL has a list for each turn
        return [Turn(tuple(openai_messages(key, item))) for item in items if item]
    messages = openai_messages(key, items)
    if key in _SHAREGPT_KEYS:
        # Public files were split into parts that may open with a reply, which many templates refuse.
        system = [message for message in messages[:1] if message["role"] == "system"]
        messages = [
            *system,
            *dropwhile(lambda message: message["role"] == "assistant", messages[len(system) :]),
        ]
    turns: list[Turn] = []
    waiting: list[Message] = []
    is_asked = False
    for message in messages:
        if message["role"] == "assistant" and is_asked:
            turns.append(Turn(tuple(waiting), message))
            waiting, is_asked = [], False
        else:
            waiting.append(message)
            is_asked = is_asked or message["role"] in ("user", "tool")
    # Public ShareGPT files hold conversations in which no user speaks. Those are skipped.
    if not (turns or is_asked or key in _SHAREGPT_KEYS):
        raise BadRow(f"{key} has no message of a user")
    return [*turns, Turn(tuple(waiting))] if is_asked else turns


def _with_system(turns: list[Turn], system: object) -> tuple[Turn, ...]:
    if not (turns and system and isinstance(system, str | list)):
        return tuple(turns)
    first, *later = turns
    messages = openai_messages("system", [{"role": "system", "content": system}])
    if messages[0] == first.messages[0]:  # LiteLLM logs it in both places
        return tuple(turns)
    return Turn((*messages, *first.messages), first.reply), *later


def _functions(row: Row) -> object:
    """The older form of tools. In other data sets, `function` is a name or code."""
    functions = _first(row, _TOOL_KEYS[1:])
    return functions if isinstance(functions, list) and isinstance(functions[0], dict) else None


def _parsed(key: str, value: object) -> object:
    """Parse an object that is written as text, and leave other text as it is."""
    return embedded_json(key, value) if str(value).startswith("{") else value


def _length(row: Row, title: str | None = None) -> int | None:
    for key in [title] if title else _LENGTH_KEYS:
        if title or row.get(key) is not None:
            length = whole_number(key, logs.named(row, key))
            if not 1 <= length <= MAX_TOKENS:
                raise BadRow(f"{key} is {length}; write a number from 1 to {MAX_TOKENS:,}")
            return length
    return None
