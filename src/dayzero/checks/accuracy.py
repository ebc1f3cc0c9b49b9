"""Runs lm-evaluation-harness from its own environment against the server, and reads its scores."""

import json
import math
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dayzero.checks import evidence
from dayzero.engines.endpoint import Endpoint
from dayzero.errors import DayzeroError
from dayzero.metrics.accuracy import higher_is_better, is_finite, members
from dayzero.progress import Say
from dayzero.provenance.environments import install
from dayzero.records.checks import CheckResult
from dayzero.redaction import mask_values
from dayzero.study.check_settings import Accuracy, data_format
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study
from dayzero.wording import fill

_DRIVER = Path(__file__).with_name("lm_eval_driver.py")
_SCORE = (
    "{score:.4f}[[ ± {stderr:.4f}]] on {samples:,} samples[[, {empty_samples:,} of them with an empty reply]]"
)
_result = partial(CheckResult, group="accuracy")


def prepare(study: Study, deployment: Deployment, say: Say) -> None:
    """Install the harness and make it load the tasks, which downloads their data."""
    settings = deployment.accuracy
    hint = "give a path relative to the study file"
    if settings.task_folder and not (folder := study.locate(settings.task_folder)).is_dir():
        raise DayzeroError(f"accuracy.task_folder: there is no folder {folder}; {hint}")
    for split, path in settings.data.items():
        if not study.locate(path).is_file():
            raise DayzeroError(f"accuracy.data.{split}: there is no file {study.locate(path)}; {hint}")
    prefix = install(settings.environment, study, say)
    say(f"loading the lm-eval tasks {', '.join(settings.tasks)}")
    job = {"tasks": settings.tasks, "has_tokenizer": bool(deployment.model)}
    _require_success(_run_driver(prefix, study, deployment, job), deployment.secrets())


def run(
    endpoint: Endpoint, study: Study, deployment: Deployment, folder: Path, say: Say
) -> Iterator[CheckResult]:
    settings = deployment.accuracy
    secrets = deployment.secrets() | {endpoint.api_key or ""}
    for task in settings.tasks:
        output: dict[str, Any] = {"log": ""}
        try:
            prefix = install(settings.environment, study, say)
            output = _run_driver(prefix, study, deployment, _job(endpoint, deployment, task))
            _require_success(output, secrets)
            rows = list(results_of(output, task, settings))
        except DayzeroError as error:
            output = {"log": output["log"]}
            rows = [_result(check=task, status="error", detail=mask_values(str(error), secrets))]
        file = evidence.keep(folder, task, output, secrets)
        yield from (row.model_copy(update={"evidence": file}) for row in rows)


def _require_success(output: Mapping[str, Any], secrets: set[str]) -> None:
    if cause := mask_values(output.get("failure", ""), secrets):
        hint = "; without the hub, name local files in accuracy.data" if "Hugging Face Hub" in cause else ""
        raise DayzeroError(f"lm-eval failed: {cause[:400]}{hint}")


def _job(endpoint: Endpoint, deployment: Deployment, task: str) -> dict[str, Any]:
    settings = deployment.accuracy
    route = "/v1/chat/completions" if settings.api == "chat" else "/v1/completions"
    return {
        "tasks": [task],
        "has_tokenizer": bool(endpoint.tokenizer),
        "tokenizer": str(Path(endpoint.tokenizer).absolute().parent) if endpoint.tokenizer else None,
        # lm-eval stores its model_args, so whatever may hold a secret is kept out of them.
        "url": endpoint.request_url(route),
        "headers": endpoint.request_headers(session_id="lm-eval"),
        "limit_field": endpoint.limit_field,
        "model_args": {
            "model": endpoint.model,
            "base_url": endpoint.address(route),
            "tokenizer_backend": None,
            "tokenized_requests": False,
            "num_concurrent": settings.concurrency,
            "max_length": endpoint.context or 2**20,  # lm-eval's default would cut prompts at 2,048 tokens
            "timeout": math.ceil(deployment.timeouts.idle),
        },
        "gen_kwargs": endpoint.extra_body | settings.generation or None,
    }


def _run_driver(prefix: Path, study: Study, deployment: Deployment, job: dict[str, Any]) -> dict[str, Any]:
    """Return lm-eval's `log`, and either its output or the `failure` that ended it."""
    settings = deployment.accuracy
    tasks = str(study.locate(settings.task_folder).absolute()) if settings.task_folder else None
    files = {split: str(study.locate(path).absolute()) for split, path in settings.data.items()}
    job = job | settings.model_dump(include={"api", "limit", "fewshot"})
    job |= {"task_folder": tasks, "data": files}
    env = dict(os.environ, HF_HUB_DISABLE_TELEMETRY="1", TQDM_DISABLE="1")
    if "url" in job:  # data sets may need the proxy, but the server is never behind it
        hosts = [env.get("no_proxy") or env.get("NO_PROXY"), urlsplit(job["url"]).hostname]
        env["no_proxy"] = env["NO_PROXY"] = ",".join(host for host in hosts if host)
    if files:
        job["format"] = data_format(next(iter(files.values())))
        env["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # otherwise `datasets` reports each load to the Hub
    with tempfile.TemporaryDirectory() as scratch:
        output, log = Path(scratch, "result.json"), Path(scratch, "log")
        try:
            with log.open("w") as file:
                subprocess.run(
                    [prefix.absolute() / "bin" / "python", "-I", "-B", _DRIVER],
                    input=json.dumps(job | {"output": str(output)}).encode(),
                    stdout=file,
                    stderr=file,
                    cwd=tasks or scratch,  # a local task names its data files relative to its folder
                    env=env,
                    timeout=settings.timeout,
                )
            failure_note = ""
        except subprocess.TimeoutExpired:
            failure_note = f"\nno result within {settings.timeout:g} s; raise accuracy.timeout or set a limit"
        except OSError as error:
            failure_note = f"\ncannot start {error.filename}: {error.strerror}; check accuracy.environment"
        log_text = mask_values(log.read_text(errors="replace") + failure_note, deployment.secrets())
        if failure_note or not output.exists():
            return {"failure": log_text.strip().rpartition("\n")[2] or "no output", "log": log_text}
        return dict(json.loads(output.read_text()), log=log_text)


def results_of(output: Mapping[str, Any], task: str, settings: Accuracy) -> Iterator[CheckResult]:
    """Yield one result for each score. A group gives its total if it has one; a tag gives its members."""
    by_task = {name: _metrics(values) for name, values in output["results"].items()}
    if by_task.get(task):
        by_task = {task: by_task[task]}
    metrics = sorted({metric for own in by_task.values() for metric in own})
    if not metrics:
        raise DayzeroError(f"lm-eval gave no score for {task}")
    judged = [metric for metric in metrics if settings.metric in (None, metric, metric.split(",")[0])]
    for name, own in by_task.items():
        for metric in own:
            yield _score_result(output, task, name, metric, settings.threshold if metric in judged else None)
    if not judged:
        detail = f"there is no score {settings.metric}; set accuracy.metric to one of {'; '.join(metrics)}"
        yield _result(check=task, status="error", detail=detail)

    # lm-eval retries failed requests and scores unreadable replies as wrong. Only its log mentions them.
    log = output["log"]
    if failed := log.count("API request failed"):
        detail = f"requests that failed and were sent again: {failed:,}; the evidence has lm-eval's log"
        yield _result(check=f"{task}/requests", status="fail", fault="serving", detail=detail)
    logged = log.count("Could not parse generations") + log.count("API returned null content")
    # A completion may rightly stop at once. An empty chat reply means that the answer was lost.
    empty = _count_empty(output, task) if settings.api == "chat" else 0
    if unread := max(logged, empty):  # the logged ones are among the empty ones
        detail = (
            f"replies with no readable answer, scored as wrong: {unread:,}; "
            "for a reasoning model, raise max_gen_toks in accuracy.generation"
        )
        yield _result(check=f"{task}/replies", status="error", detail=detail)


def _score_result(
    output: Mapping[str, Any], task: str, name: str, metric: str, threshold: float | None
) -> CheckResult:
    """Judge one score of `name`, which is `task` or one of its members."""
    score = output["results"][name][metric]
    stderr = output["results"][name].get(metric.replace(",", "_stderr,", 1))
    stderr = stderr if is_finite(stderr) else None
    samples = sum(count["effective"] for count in members(output["n-samples"], name).values())
    is_higher_better = higher_is_better(output, name, metric)
    passed = threshold is None or (score >= threshold if is_higher_better else score <= threshold)

    metric = metric.removesuffix(",none")
    facts = {
        "task": name,
        "metric": metric,
        "score": score,
        "stderr": stderr,
        "threshold": threshold,
        "samples": samples,
        "lm_eval": output["version"],
    }
    if empty := _count_empty(output, name):
        facts["empty_samples"] = empty
    limit = "no threshold" if threshold is None else f"threshold {threshold:g}"
    return _result(
        check="/".join(dict.fromkeys((task, name, metric))),
        status="pass" if passed else "fail",
        fault=None if passed else "answer",
        detail=f"{fill(_SCORE, facts)}; {limit}",
        facts=facts,
    )


def _count_empty(output: Mapping[str, Any], task: str) -> int:
    """How many documents got no text. lm-eval lists a document once for each filter."""
    return sum(
        len({sample["doc_id"] for sample in samples if _is_empty(sample["resps"])})
        for samples in members(output.get("samples", {}), task).values()
    )


def _is_empty(replies: object) -> bool:
    """The replies are nested lists. Those of a multiple-choice task hold numbers."""
    if isinstance(replies, list):
        return all(map(_is_empty, replies))
    return replies is None or (isinstance(replies, str) and not replies.strip())


def _metrics(values: Mapping[str, Any]) -> list[str]:
    """Pick out the names of the scores, which lm-eval writes as <metric>,<filter>."""
    return [key for key, value in values.items() if "," in key and "_stderr," not in key and is_finite(value)]
