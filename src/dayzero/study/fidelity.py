"""The settings of the group `fidelity`, and the reference that each deployment is compared with."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import Field, JsonValue

from dayzero.errors import suggest
from dayzero.study.check_settings import Text
from dayzero.study.fields import Name, Seconds, Strict, Tokens

GROUP = "fidelity"
CHECKS = ("reference", "long", "decode", "under_load", "cached", "template")
AGAINST_REFERENCE = ("reference", "long", "template")
"""The checks that need the reference's scores. The others compare a deployment with itself."""
DEFAULT_LIMIT = 0.01
DEFAULT_FLOOR_MULTIPLE = 3.0
_JUDGING_KEYS = {"reference", "limit", "accept", "floor_multiple"}


class Fidelity(Strict):
    """`fidelity`: what is scored, and how far the scores may diverge."""

    reference: Name | None = None
    """The deployment to compare with. By default a candidate's recipe, and otherwise the first deployment
    that runs the group."""
    limit: float = Field(DEFAULT_LIMIT, gt=0)
    """The limit on the mean KL divergence, in nats."""
    accept: float | None = Field(None, gt=0)
    """A mean KL against the reference that you accept, as for a quantised model. The checks against itself
    keep `limit`."""
    floor_multiple: float = Field(DEFAULT_FLOOR_MULTIPLE, ge=0)
    """A divergence fails only if it is also over this many times the noise floor."""
    budget: Seconds = 24
    """The time within which further samples are scored. The keys below size one sample, and the first is
    always whole."""
    texts: Text | None = None
    """Your own texts, in place of the built-in ones: a file or a folder."""
    seed: int = Field(0, ge=0)
    """Chooses the texts, and the passages in them."""
    passages: int = Field(8, ge=2, le=256)
    """How many passages a sample has. The check `cached` takes half as many."""
    positions: int = Field(16, ge=4, le=256)
    """How many positions of each passage are scored. The first sample of `long` takes half as many."""
    top: int = Field(20, ge=5, le=100)
    """How many log-probabilities are kept of each position. vLLM gives over 20 only with `--max-logprobs`."""
    long_tokens: Annotated[Tokens, Field(ge=256)] = 1024
    """The context before the passages of the check `long`. Further samples have up to 15 times as much,
    as far as it fits. The prompts of `cached` have an eighth of it, and at least 144 tokens."""
    new_tokens: int = Field(8, ge=4, le=256)
    """The tokens that are generated from each prompt, and four times as many from one that invites drafts."""
    concurrency: int = Field(8, ge=2, le=512)
    """The requests in flight in the check `under_load`."""

    def measuring(self) -> dict[str, JsonValue]:
        """Return the stated settings that shape the scores. The others only judge them."""
        return self.stated(exclude=_JUDGING_KEYS)


def references(stated: Mapping[str, str | None]) -> dict[str, str]:
    """Return each deployment's reference: the one that it names, or else the first deployment."""
    return {name: reference or next(iter(stated)) for name, reference in stated.items()}


def needs_reference(gates: Iterable[str]) -> bool:
    """Whether one of these gates can be judged only once the reference has been scored."""
    return not {GROUP, *(f"{GROUP}.{check}" for check in AGAINST_REFERENCE)}.isdisjoint(gates)


def require_comparable(settings: Mapping[str, Fidelity], reference_of: Mapping[str, str]) -> None:
    """Refuse a deployment that would score other tokens than its reference.

    `settings` has the deployments that run the group.
    """
    for name, reference in reference_of.items():
        if reference not in settings:
            raise ValueError(
                f"fidelity.reference: {reference} is no deployment with fidelity in its checks; "
                f"{suggest(reference, list(settings))}"
            )
        for key in ("texts", "seed", "passages", "positions", "long_tokens"):
            if getattr(settings[name], key) != getattr(settings[reference], key):
                raise ValueError(
                    f"fidelity.{key} of {name} differs from that of its reference {reference}, so they "
                    "would score other tokens; state it once, for the whole study"
                )
