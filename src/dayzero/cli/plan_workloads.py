"""For `plan`: what a round of each data set, session, trace or varied case would send."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dayzero.errors import DayzeroError
from dayzero.load.workloads.preview import MOST_PREVIEWED, Preview
from dayzero.provenance.lock import models_of
from dayzero.provenance.traffic_files import NotFetched
from dayzero.provenance.weights import cached_small_files
from dayzero.rules.search import usual_requests
from dayzero.serving.case_lengths import require_lengths_fit
from dayzero.serving.traffic_checks import preview_round
from dayzero.study.cases import Case
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study
from dayzero.traffic.traces import read_trace
from dayzero.wording import rough_duration


class Sent(NamedTuple):
    """What one round of a case would send."""

    requests: int
    remarks: list[str]


def preview_cases(study: Study, deployments: list[Deployment]) -> dict[str, dict[str, Sent]]:
    """Preview each case of each deployment. Raises one error, with the mistakes of all deployments."""
    found, mistakes = {}, dict[str, str]()
    known: dict[object, Sent] = {}
    for deployment in deployments:
        try:
            found[deployment.name] = _preview_matrix(study, deployment, known)
        except DayzeroError as error:  # the candidates of a sweep would repeat their recipe's
            mistakes.setdefault(deployment.recipe or deployment.name, str(error))
    if mistakes:
        raise DayzeroError("\n".join(dict.fromkeys(mistakes.values())))
    return found


def _preview_matrix(study: Study, deployment: Deployment, known: dict[object, Sent]) -> dict[str, Sent]:
    """Deployments with equal requests share what is `known`, since a long trace takes seconds."""
    folder = cached_small_files(models_of(deployment)["model"], study) if deployment.model else None
    require_lengths_fit(deployment, folder)
    tokenizer = folder / "tokenizer.json" if folder and (folder / "tokenizer.json").is_file() else None
    found, mistakes = {}, []
    for case in deployment.matrix:
        key = case.model_dump_json(), deployment.stated_context, deployment.seed, tokenizer
        try:
            if key not in known:
                preview = None if case.traits.uniform else preview_round(study, deployment, case, tokenizer)
                remarks = list(_described(preview)) if preview else []
                known[key] = Sent(_requests(case, preview), remarks)
            found[case.name] = known[key]
        except NotFetched as absent:
            found[case.name] = Sent(_requests(case, None), [str(absent)])
        except DayzeroError as error:
            mistakes.append(str(error))
    if mistakes:
        raise DayzeroError("\n".join(dict.fromkeys(mistakes)))
    return found


def _requests(case: Case, preview: Preview | None) -> int:
    if case.slo:
        return usual_requests(case.slo, case.requests or 0)
    if preview and not preview.is_partial:
        return preview.requests
    if case.duration and case.rate:
        return round(case.duration * case.rate)
    return case.requests or (preview.requests if preview else 0)


def _described(preview: Preview) -> Iterator[str]:
    workload, case = preview.workload, preview.workload.case
    has_own_text = any(kind.form == "dataset" for kind in workload.kinds.values())
    if preview.is_partial:
        yield f"only the first {MOST_PREVIEWED:,} requests of a round were read for these figures"
    if case.trace:
        yield "prompts: the log's own text" if has_own_text else "prompts: random words"
    if case.trace and (skipped := read_trace(case.trace).skipped):
        yield "rows skipped: " + ", ".join(f"{rows:,} {reason}" for reason, rows in skipped.items())
    if workload.unsent_fields:
        yield f"not sent, as force_length holds the replies: {', '.join(sorted(workload.unsent_fields))}"
    if case.traits.multi_turn:
        yield f"sessions: {len(preview.due_s):,}"
    yield f"input tokens: {_lengths(preview.input_tokens)}"
    if case.traits.exact_output:
        yield f"output tokens: {_lengths(preview.output_tokens)}"
    else:
        limits = preview.output_tokens
        limit = f"; limit: {_lengths(limits)}" if limits.any() else ", with no limit"
        yield f"output tokens: replies end by themselves{limit}"
    if (seconds := preview.duration_s) is not None:
        span = f"{seconds:,.1f} s" if seconds < 1000 else rough_duration(seconds)
        yield f"duration: {span} from the first arrival to the last"
    if preview.ideal_cached_ratio is not None:
        part = f" of the first {MOST_PREVIEWED:,} requests" if preview.hits_are_partial else ""
        yield f"ideal cache hits: {preview.ideal_cached_ratio:.2%} of the input{part}"
    if preview.dropped:
        total = preview.dropped + preview.requests
        limit = f"a context of {workload.max_context:,}"
        yield f"dropped: {preview.dropped:,} of {total:,} requests do not fit {limit}"
    elif workload.max_context is None:
        yield "the context is not known yet, so neither is what would be dropped; state it with `context`"
    if has_own_text and not workload.generator.tokenizer:
        yield "these are estimates from the text's size, as the model's tokenizer is not here yet"


def _lengths(lengths: NDArray[np.int64]) -> str:
    if not lengths.any():
        return "known only to the server"
    least, median, p95, most = map(round, np.percentile(lengths[lengths > 0], [0, 50, 95, 100]))
    return f"{most:,}" if least == most else f"{least:,} to {most:,}, median {median:,}, P95 {p95:,}"
