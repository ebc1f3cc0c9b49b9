"""How the figures were made, and the command that makes them again."""

from dayzero.analysis.circumstances import circumstances
from dayzero.analysis.study import Study
from dayzero.report.text import Point
from dayzero.wording import grouped, listing, percent

_TERMS = {
    "TTFT": "runs from sending a request to its first output; reasoning counts.",
    "TPOT": "is the mean time for each later token, and ITL the gap between two chunks.",
    "E2E": "is the time of a whole request.",
    "Output throughput": "is output tokens over the whole round's duration.",
}
_MEDIANS = "A percentile is taken within one round, and a table has the median of the rounds."
_VERDICTS = (
    "A ratio is of geometric means. A deployment is better only by over {margin}, after Welch's t-test with "
    "Benjamini and Hochberg's correction. Only several starts of each server confirm that."
)
_GATE = (
    "A round counts only if its requests ended properly at the asked lengths and load, no cache helped "
    "unasked, and the client kept up. Token counts are the server's, and warm-ups are not counted."
)
_KINDS = {
    "fixed": "A case keeps its concurrency of requests or sessions going.",
    "rate": "Cases with an arrival rate send on a schedule, and count latency from the scheduled time.",
    "trace": "A trace is sent at its own times, divided by the speed; latency counts from those times.",
    "media": "Media cases send generated images or video, and their replies end when the model stops.",
}
_FORMS = {
    "ids": "token ids, so TTFT does not include the server's tokenizer",
    "text": "text, so TTFT includes the server's tokenizer",
    "dataset": "a file's own chat messages, tagged so that nothing is cached from an earlier round",
}
_IMPORTED = (
    "Each metric keeps the definition of the tool that measured it. vLLM's client, for one, counts TTFT to "
    "the first chunk of any kind."
)


def terms(study: Study) -> list[Point]:
    """The definitions of the metrics, where dayzero measured them."""
    if not study.cases or study.manifest.imported:
        return []
    return [Point(*term) for term in _TERMS.items()]


def paragraphs(study: Study) -> list[str]:
    """Describe the method, with only the parts that apply to this study."""
    if not study.cases:
        return []
    kinds = set(study.matrix["kind"])
    load = [text for kind, text in _KINDS.items() if kind in kinds]
    measuring = " ".join(filter(None, [*load, _GATE, _loosened(study), _sent(study), _clients(study)]))
    verdicts = "" if study.comparisons.empty else f" {_VERDICTS.format(margin=percent(study.margin))}"
    return [_IMPORTED if study.manifest.imported else measuring, _MEDIANS + verdicts]


def command_caption(study: Study) -> str:
    manifest = study.manifest
    version = f" with dayzero {manifest.dayzero_version}" if manifest.dayzero_version else ""
    return f"To {'repeat the import' if manifest.imported else 'reproduce the study'}{version}:"


def _loosened(study: Study) -> str:
    loose = [own for own in circumstances(study).values() if own.loosened]
    alike = grouped(loose, lambda own: listing(own.loosened))
    clauses = [f"for {listing(own.name for own in same)} ({limits})" for limits, same in alike.items()]
    return f"This study loosens those limits {listing(clauses)}." if clauses else ""


def _sent(study: Study) -> str:
    """Say how prompts were sent. The server does not tokenize token ids, so TTFT depends on it."""
    forms: dict[str, list[str]] = {}
    for form in _FORMS:
        for case in study.cases:
            if any(form in (record.prompts or "").split("+") for record in case.accepted):
                forms.setdefault(_FORMS[form], []).append(f"{case.name} on {case.deployment}")
    if len(forms) == 1:
        return f"Prompts were sent as {next(iter(forms))}."
    return " ".join(f"For {listing(cases, 4)}, prompts were sent as {form}." for form, cases in forms.items())


def _clients(study: Study) -> str:
    names = [case.name for case in study.cases if any(record.client == "vllm" for record in case.accepted)]
    return f"The load of {listing(names)} came from vllm bench serve." if names else ""
