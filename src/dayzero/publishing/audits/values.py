"""Compares what a record states with what was derived again, where publishing may have withheld parts."""

import math
import re
from collections.abc import Collection, Iterator, Sequence

from dayzero.publishing.audits.outcome import Audit
from dayzero.records.checks import CheckResult
from dayzero.redaction import MASK

Difference = tuple[str, object, object]
"""The name of a value, what is stated, and what was derived."""
_PLACEHOLDER = re.compile(rf"{re.escape(MASK)}|/?redacted-[a-z]+(?:-\d+)?")
_SECRET = re.compile(r"redacted-secret(?:-\d+)?")
"""A secret that a site withheld becomes MASK again when its study file is read."""
_SHOWN_CHARACTERS = 160
_TOLERANCE = 1e-10
"""Processors differ in a logarithm's last bit, and an interval from few rounds magnifies that."""


def has_placeholder(value: object) -> bool:
    return bool(_PLACEHOLDER.search(str(value)))


def mismatch(stated: object, derived: object, source: str, audit: Audit, *, loose: bool = False) -> list[str]:
    """Compare plain data with what `source` gives. Returns one sentence, or none if they agree.

    An absent key is the same as None. With `loose`, only the stated keys are compared, and no sentences.
    """

    def differences(one: object, other: object, name: str) -> Iterator[Difference]:
        if isinstance(one, dict) and isinstance(other, dict):
            for key in one if loose else one | other:
                yield from differences(one.get(key), other.get(key), f"{name}.{key}")
        elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
            for index, item in enumerate(one):
                yield from differences(item, other[index], f"{name}.{index}")
        else:
            is_sentence = isinstance(other, str) and " " in other and not name.endswith(".command")
            if not (loose and is_sentence and isinstance(one, str)) and not same(one, other, audit):
                yield name.lstrip("."), one, other

    return in_words(list(differences(stated, derived, "")), source)


def check_differences(
    stated: CheckResult, derived: CheckResult, audit: Audit, left_out: Collection[str] = ()
) -> list[str]:
    """Compare two results of a check, apart from the sentence in `detail`."""
    excluded = {"detail", *left_out}
    theirs, ours = (result.model_dump(mode="json", exclude=excluded) for result in (stated, derived))
    return [
        f"{stated.group}.{stated.check}: {text}" for text in mismatch(theirs, ours, "its evidence", audit)
    ]


def same(stated: object, derived: object, audit: Audit) -> bool:
    if stated == derived:
        return True
    if isinstance(stated, int | float) and isinstance(derived, int | float):
        is_count = isinstance(stated, int) and isinstance(derived, int)
        return not is_count and math.isclose(stated, derived, rel_tol=_TOLERANCE, abs_tol=1e-12)
    if not (isinstance(stated, str) and isinstance(derived, str)):
        return False
    if _SECRET.sub(MASK, stated) == _SECRET.sub(MASK, derived):
        return True
    if _could_be_equal(_PLACEHOLDER.split(stated), _PLACEHOLDER.split(derived)):
        audit.skip("the withheld parts of {}", "text")
        return True
    return False


def _could_be_equal(one: list[str], other: list[str]) -> bool:
    """Whether two texts, each split at its placeholders, may be equal."""
    if len(one) > 1 and len(other) > 1:
        starts = one[0].startswith(other[0]) or other[0].startswith(one[0])
        return starts and (one[-1].endswith(other[-1]) or other[-1].endswith(one[-1]))
    return fits(one, other[0]) or fits(other, one[0])


def fits(pieces: Sequence[str], text: str) -> bool:
    """Whether `text` may be the text that was split into `pieces`, if that had a placeholder."""
    first, *rest = map(re.escape, pieces)
    # Each piece is taken where it first occurs, so that a stranger's text cannot make this slow.
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])
    return bool(rest and re.fullmatch(f"{first}{middle}.*{rest[-1]}", text, re.S))


def in_words(wrong: Sequence[Difference], source: str) -> list[str]:
    """One sentence on the first difference and on how many more there are, or none."""
    if not wrong:
        return []
    name, stated, derived = wrong[0]
    more = f", and {len(wrong) - 1} more values differ" if len(wrong) > 1 else ""
    return [f"{name} is {_shown(stated)}, but {_shown(derived)} by {source}{more}"]


def _shown(value: object) -> str:
    text = f"“{value}”" if isinstance(value, str) else str(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
