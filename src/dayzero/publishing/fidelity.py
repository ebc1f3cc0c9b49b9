"""Copies the `fidelity` scores into a site. The user's texts are left out unless they are asked for."""

import hashlib
import os
from functools import cache
from pathlib import Path

from dayzero.metrics.divergence import kl_divergence
from dayzero.publishing.marks import scrubbed
from dayzero.publishing.scrubbing import Scrubber
from dayzero.records.scores import Position, Scores, Series
from dayzero.rules.fidelity import AGAINST_ITSELF, FLOOR_SERIES, FLOOR_SERIES_OF_0_2, SHARED_SERIES, Reference

KEEP = "fidelity.texts"
"""The value of --keep that publishes what the scores show of the user's texts."""
_COMPARED = (*AGAINST_ITSELF.values(), FLOOR_SERIES, FLOOR_SERIES_OF_0_2)


def copy_scores(scores: Scores, reference: Reference, target: Path, scrubber: Scrubber) -> None:
    if scores.private and not scores.withheld and not scrubber.prompts and KEEP not in scrubber.keep:
        scores = withheld(scores, reference)
    scrubbed(scores, scrubber).write(target)


def withheld(scores: Scores, reference: Reference) -> Scores:
    """Keep only the divergences. With the log-probabilities and the model, a text could be worked out."""
    trusted = {tested: scores.named(name) for name, tested in _COMPARED}
    trusted |= {name: (reference.scores or Scores()).named(name) for name in SHARED_SERIES.values()}
    series = {}
    for name, part in scores.series.items():
        expected = {position.context: position for position in trusted.get(name, Series()).positions}
        positions = [_withheld_position(found, expected.get(found.context)) for found in part.positions]
        series[name] = part.model_copy(update={"positions": positions})
    return scores.model_copy(update={"series": series, "withheld": True, "reference": reference.name})


def _withheld_position(found: Position, expected: Position | None) -> Position:
    """The likeliest token is hashed with its context, so it compares there and can be recognised nowhere."""
    return Position(
        context=_keyed_hash(found.context),
        text=found.text,
        depth=found.depth,
        ids=[int(_keyed_hash(f"{found.context} {found.ids[0]}"), 16)],
        logprobs=[0],
        shortfall=found.shortfall,
        kl=kl_divergence(expected, found) if expected else None,
    )


def _keyed_hash(text: str) -> str:
    """Hash to 48 bits, since every JSON reader keeps an integer of that size exactly."""
    return hashlib.blake2b(text.encode(), key=_key(), digest_size=6).hexdigest()


@cache
def _key() -> bytes:
    """A random key that all the files of a site share. It is never stored."""
    return os.urandom(32)
