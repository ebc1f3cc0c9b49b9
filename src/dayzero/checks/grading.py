"""Decides whether an answer is right. In doubt it is not."""

import json
import random
import re
import unicodedata
from typing import Any

from dayzero.media.answers import folded, is_evasive
from dayzero.study.check_settings import Expect

_NUMBER = re.compile(r"(?<![a-z\d.])(?:(?<![)\]])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e\d+)?")
_RESULT_FOLLOWS = re.compile(
    r"(?:=|\n|(?:answer|result|total)(?: is)?:?|答案[是为:]?|等于)[ *$`]*(?:\\boxed\{)?$"
)
_SCALED = re.compile(r" ?(?:%|(?:k|hundred|thousand|million|billion)\b|[万千亿])")
_SMALL = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NAMES = ("amber", "cobalt", "coral", "hazel", "ivory", "maple", "onyx", "pearl", "slate", "topaz")
_CODE = re.compile(r"(?<![A-Za-z0-9-])[A-Za-z]+-[0-9]+(?![A-Za-z0-9]|-[A-Za-z0-9])")
_FENCE = re.compile(r"```[\w+-]*[ \t]*\n(.*?)```", re.S)


def mismatch(answer: str, expect: Expect, prompt: str = "") -> str | None:
    """What was expected and is not so; None for a right answer."""
    if expect.equals and not any(_equal(answer, wanted) for wanted in expect.equals):
        return " or ".join(map(repr, expect.equals))
    if expect.number is not None and not states_number(answer, expect.number, prompt):
        return f"{expect.number:.15g}"
    for wanted in expect.contains:
        if not mentions(answer, wanted):
            return f"an answer with {wanted!r}"
    if expect.contains and is_evasive(answer) and not any(map(is_evasive, expect.contains)):
        return "an answer without doubt or denial"
    for unwanted in expect.excludes:
        if mentions(answer, unwanted):
            return f"an answer without {unwanted!r}"
    if expect.matches and not re.search(expect.matches, answer.strip()):
        return f"a match of /{expect.matches}/"
    if expect.json_equals is not None and not same_json(parsed(unfenced(answer)), expect.json_equals):
        return json.dumps(expect.json_equals, ensure_ascii=False)
    return None


def _equal(answer: str, wanted: str) -> bool:
    """YAML reads 1280.50 as 1280.5, so the zeros that end a fraction cannot count."""
    ours, theirs = (
        re.sub(r"^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$", r"\1\2", bare(each)) for each in (answer, wanted)
    )
    return ours == theirs


def bare(text: str) -> str:
    """Without the emphasis, quotes and full stop that a model puts around a one-word answer."""
    return folded(text).lstrip("*_`\"'“„«「 ").rstrip("*_`\"'”“»」 .!。।") or folded(text)


def mentions(answer: str, wanted: str) -> bool:
    """As a whole word or number, in scripts that part words with spaces: 1240 does not mention 240."""
    answer, wanted = folded(answer), folded(wanted)
    for match in re.finditer(re.escape(wanted), answer):
        before, after = answer[: match.start()], answer[match.end() :]
        in_word = any(
            _spaced(edge) and _spaced(next_)
            for edge, next_ in ((wanted[0], before[-1:]), (wanted[-1], after[:1]))
        )
        in_number = (wanted[0].isdigit() and re.search(r"(?:\d[.,]|(?:^|\s)-)$", before[-2:])) or (
            wanted[-1].isdigit() and re.match(r"[.,]\d", after)
        )
        if not (in_word or in_number):
            return True
    return False


def _spaced(character: str) -> bool:
    unspaced = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")
    return character.isalnum() and not unicodedata.name(character, "").startswith(unspaced)


def states_number(answer: str, wanted: float, prompt: str = "") -> bool:
    """The last number is the wanted one, and is either the only one that the prompt did not supply, or
    is set out as the result of some working."""
    text = "\n".join(map(folded, answer.replace("−", "-").strip().splitlines()))
    if not re.search(r"\d", text):
        text = re.sub(rf"(?<!ty[- ])\b({'|'.join(_SMALL)})\b", lambda word: str(_SMALL.index(word[0])), text)
    found = list(_NUMBER.finditer(text))
    if not found or _value(found[-1]) != wanted or is_evasive(answer) or _SCALED.match(text, found[-1].end()):
        return False
    if re.search(r"(?:[<>≤≥~]=? ?|\d ?[-–] ?)$", text[: found[-1].start()][-4:]):  # a bound or a range
        return False
    given, stated = set(map(_value, _NUMBER.finditer(folded(prompt)))), set(map(_value, found))
    if wanted in given:  # or else a copy of the question would pass
        given = set()
    shows_working = "=" in text or "\n" not in text or ":" in text
    return stated - given == {wanted} or (
        shows_working and bool(_RESULT_FOLLOWS.search(text[: found[-1].start()][-40:]))
    )


def _value(number: re.Match[str]) -> float:
    return float(number[0].replace(",", ""))


def new_codes(count: int, seed: object) -> list[str]:
    """Different codes such as amber-482913, which no model can guess."""
    chance = random.Random(str(seed))
    return [f"{chance.choice(_NAMES)}-{number}" for number in chance.sample(range(10**5, 10**6), count)]


def states_codes(answer: str, codes: list[str]) -> bool:
    """Exactly these codes, in order, and no other."""
    found = [code for code in _CODE.findall(answer) if len(code.partition("-")[2]) > 2]
    return list(dict.fromkeys(found)) == codes and not is_evasive(answer)


def unfenced(answer: str) -> str:
    """The first Markdown code block, or else the whole answer."""
    return match[1] if (match := _FENCE.search(answer)) else answer.strip()


NOT_JSON = object()


def parsed(text: str) -> Any:
    """The value, or NOT_JSON."""

    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        return json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError):
        return NOT_JSON


def same_json(ours: Any, theirs: Any) -> bool:
    """As ==, except that true is not 1."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(same_json(ours[key], theirs[key]) for key in ours)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(same_json, ours, theirs))
    return bool(ours == theirs) and isinstance(ours, bool) == isinstance(theirs, bool)
