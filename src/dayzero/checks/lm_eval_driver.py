"""Runs in lm-evaluation-harness's own environment, which has no dayzero: a job on standard input, and the
result in the file that the job names. Without `model_args` it only loads the tasks and their data."""

import json
import sys
import traceback
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any


def main() -> None:
    job = json.load(sys.stdin)
    try:
        result = evaluate(job)
    except Exception as error:  # the log will not end with it: requests still in flight fail afterwards
        traceback.print_exc()
        result = {"failure": " ".join(f"{type(error).__name__}: {error}".split())}
    Path(job["output"]).write_text(json.dumps(result, default=str))


def evaluate(job: dict[str, Any]) -> dict[str, Any]:
    manager = import_module("lm_eval.tasks").TaskManager(include_path=job["task_folder"])
    if unknown := [task for task in job["tasks"] if task not in manager.all_tasks]:
        sys.exit(f"lm-eval has no task {unknown[0]}; correct accuracy.tasks or accuracy.task_folder")
    tasks = manager.load(job["tasks"])["tasks"]
    scored = [name for name, task in tasks.items() if task.OUTPUT_TYPE != "generate_until"]
    if scored and (job["chat"] or not job["has_tokenizer"]):
        sys.exit(
            f"{scored[0]} scores log-likelihoods; it needs `api: completions` and a model with a tokenizer"
        )
    result = {"version": version("lm_eval")}
    if arguments := job.get("model_args"):
        if scored:
            arguments |= {"tokenizer_backend": "huggingface", "tokenizer": job["tokenizer"]}
        result |= import_module("lm_eval").simple_evaluate(
            model="local-chat-completions" if job["chat"] else "local-completions",
            model_args=arguments,
            tasks=job["tasks"],
            task_manager=manager,
            apply_chat_template=job["chat"],
            **job["options"],
        )
    return result


if __name__ == "__main__":
    main()
