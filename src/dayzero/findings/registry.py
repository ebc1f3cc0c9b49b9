"""A finding is a code, a severity and values. Its sentence is made when it is shown.

To add one, write a function in any module of this package. Its name is the code:

    @finding("warning", "Retried.", "On {deployment}, {rounds:count round} ran again.", see="failed-rounds")
    def retried(study: Study) -> Iterator[Values]:
        yield {"deployment": "vllm", "rounds": 2}

Codes may share a function. Each decorator then states its `code`, which the function is given as well.
Among codes of one severity, that of the lower decorator is listed first.
"""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import pandas as pd

from dayzero import findings
from dayzero.records.note_codes import Severity
from dayzero.wording import fill

if TYPE_CHECKING:
    from dayzero.analysis.study import Study

Values = dict[str, Any]
"""Numbers, names and lists of them. `deployment` and `case` say where. Outside text is under `said`.

A page merges findings that differ only in `deployment`, so a sentence should also read well with "a and b".
"""
Section = Literal["opening", "recommendation", "findings", "caveats"]
Finder = Callable[..., Iterable[Values]]


@dataclass(frozen=True)
class Kind:
    """Decorates a function that yields the values of each finding of this kind. Its name is the code."""

    severity: Severity
    title: str
    sentence: str | Callable[[Values], str]
    """A template for `wording.fill`, or a function of the values."""
    section: Section = "findings"
    advice: str = ""
    """What to do, or why it matters. A page says it once for all findings of this code."""
    listed: int = 1
    """How many findings of this code a page spells out. It only says where the others are."""
    see: str = ""
    """The caption of the table, or the name of the section, that shows it. By default, its family's table."""
    code: str = ""
    find: Finder = lambda study: ()

    def __call__(self, find: Finder) -> Finder:
        code = self.code or find.__name__
        own = wraps(find)(partial(find, code=code)) if self.code else find
        KINDS[code] = replace(self, code=code, find=own)
        return find

    def say(self, values: Values) -> str:
        return fill(self.sentence, values) if isinstance(self.sentence, str) else self.sentence(values)


class Finding(NamedTuple):
    """A row of `study.findings`."""

    code: str
    severity: Severity
    deployment: str | None
    case: str | None
    text: str
    values: Values


KINDS: dict[str, Kind] = {}
"""By code. `find_all` imports the modules that fill it."""
finding = Kind
caveat = partial(Kind, section="caveats")
"""Like `finding`, for what limits the reading of the figures."""


def find_all(study: "Study") -> list[Finding]:
    """List a study's findings, the most severe first."""
    for module in pkgutil.iter_modules(findings.__path__):
        import_module(f"{findings.__name__}.{module.name}")
    order = get_args(Severity)
    kinds = sorted(KINDS.values(), key=lambda kind: (order.index(kind.severity), kind.find.__module__))
    found = []
    for kind in kinds:
        for values in kind.find(study):
            where, text = (values.get("deployment"), values.get("case")), f"{kind.say(values)} {kind.advice}"
            found.append(Finding(kind.code, kind.severity, *where, text.rstrip(), values))
    return found


def findings_frame(study: "Study") -> pd.DataFrame:
    return pd.DataFrame(find_all(study), columns=list(Finding._fields))
