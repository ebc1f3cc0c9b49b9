"""A script that runs in the environment of lm-evaluation-harness, where dayzero is not installed.

It reads a job from standard input, and writes the result to the file that the job names. Without
`model_args`, it only loads the tasks and their data.
"""

import glob
import json
import sys
import traceback
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any


def main() -> None:
    job = json.load(sys.stdin)
    try:
        result = evaluate(job)
    except Exception as error:
        # The cause goes into the result, because requests still in flight add later errors to the log.
        traceback.print_exc()
        result = {"failure": " ".join(f"{type(error).__name__}: {error}".split())}
    Path(job["output"]).write_text(json.dumps(result, default=str))


def evaluate(job: dict[str, Any]) -> dict[str, Any]:
    manager = import_module("lm_eval.tasks").TaskManager(include_path=job["task_folder"])
    if unknown := [task for task in job["tasks"] if task not in manager.all_tasks]:
        sys.exit(f"lm-eval has no task {unknown[0]}; correct accuracy.tasks or accuracy.task_folder")
    if job["data"]:
        use_local_data(manager, job)
    tasks = manager.load(job["tasks"])["tasks"]
    likelihood_tasks = [name for name, task in tasks.items() if task.OUTPUT_TYPE != "generate_until"]
    is_chat = job["api"] == "chat"
    if likelihood_tasks and (is_chat or not job["has_tokenizer"]):
        sys.exit(
            f"{likelihood_tasks[0]} scores log-likelihoods; "
            "it needs `api: completions` and a model with a tokenizer"
        )
    result = {"version": version("lm_eval")}
    if arguments := job.get("model_args"):
        if likelihood_tasks:
            arguments |= {"tokenizer_backend": "huggingface", "tokenizer": job["tokenizer"]}
        result |= import_module("lm_eval").simple_evaluate(
            model=client_of(job, arguments),
            model_args=arguments,
            tasks=job["tasks"],
            task_manager=manager,
            apply_chat_template=is_chat,
            limit=job["limit"],
            num_fewshot=job["fewshot"],
            gen_kwargs=job["gen_kwargs"],
        )
    return result


def client_of(job: dict[str, Any], arguments: dict[str, Any]) -> Any:
    """Make lm-eval's client, and have it address the server as dayzero's own requests do."""
    clients = import_module("lm_eval.models.openai_completions")
    kind = clients.LocalChatCompletion if job["api"] == "chat" else clients.LocalCompletionsAPI
    client = kind(**arguments)
    client.base_url, client.header = job["url"], job["headers"]
    usual_body = client._create_payload

    def body(*given: Any, **named: Any) -> dict[str, Any]:
        fields = usual_body(*given, **named)
        fields.setdefault(job["limit_field"], fields.pop("max_tokens"))
        return {name: value for name, value in fields.items() if value is not None}

    client._create_payload = body
    return client


def use_local_data(manager: Any, job: dict[str, Any]) -> None:
    """Make a task read local files. Its prompts, filters and metrics stay its own."""
    [name], files = job["tasks"], job["data"]
    entry = manager.task_index[name]
    if name not in manager.all_subtasks:
        sys.exit(f"{name} is a group of tasks, and accuracy.data holds the files of one; name that task")
    config = import_module("lm_eval.tasks._yaml_loader").load_yaml(entry.yaml_path)
    if config.get("custom_dataset"):
        sys.exit(f"{name} makes its own data; remove accuracy.data")
    scored_split = config.get("test_split") or config.get("validation_split")
    if scored_split not in files:
        sys.exit(f"{name} scores the split {scored_split}; add accuracy.data.{scored_split}")
    examples_split = (
        config.get("fewshot_split") or config.get("training_split") or config.get("validation_split")
    )
    shots = config.get("num_fewshot") if job["fewshot"] is None else job["fewshot"]
    if shots and examples_split and examples_split not in files:
        sys.exit(
            f"{name} takes {shots} examples from the split {examples_split}; "
            f"add accuracy.data.{examples_split}, or set accuracy.fewshot to 0"
        )
    for key in ("training_split", "validation_split", "fewshot_split"):
        if config.get(key) not in files:
            config[key] = None
    patterns = {split: glob.escape(path) for split, path in files.items()}
    config.update(dataset_path=job["format"], dataset_name=None, dataset_kwargs={"data_files": patterns})
    manager.task_index[name] = replace(entry, yaml_path=None, cfg=config)


if __name__ == "__main__":
    main()
