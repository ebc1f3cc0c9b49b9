"""The severity and the sentence of each code of a note. `wording.fill` explains the formats.

A sentence may be reworded at any time. A code, and the names of its values, are stored and must stay.
"""

from typing import Literal

Severity = Literal["problem", "doubt", "warning", "info"]
"""A problem makes an attempt invalid. A doubt keeps a valid round from winning. The others are caveats."""

_OF_REQUESTS = "not {expected:range}, in {wrong} of {total} requests"
_WRONG_INPUT = "the server counted {counted:range} prompt tokens, " + _OF_REQUESTS
_WRONG_OUTPUT = "the server generated {counted:range} output tokens, " + _OF_REQUESTS
_HITS = "{cached:.1%} of the prompt tokens hit the prefix cache, but what was sent allows {ideal:.1%}"
_THROTTLED = "{card} was throttled ({reasons:list}) in {count} of {total} samples"

_PROBLEMS = {
    # An attempt as a whole.
    "interrupted": "interrupted before it finished",
    "damaged_record": "its record is missing or damaged",
    "broke_off": "{said}",
    "server_died": "{said}",
    "too_few_open_files": (
        "nothing was measured: concurrency {concurrency} is over the {files} open files left; "
        "raise `ulimit -Hn`"
    ),
    # The warm-up.
    "warmup_requests_failed": "{failed} of {total} warm-up requests failed: {said}",
    "chat_route_missing": "{said} was not found; check the url and the served name",
    "completions_route_missing": (
        "{said} was not found; if the server has only chat, give the case `api: chat` "
        "(`--api chat` for bench)"
    ),
    "template_too_long": "the server adds {added} tokens to a prompt; raise input_tokens above that",
    "warmup_failed": "nothing was measured: the warm-up failed",
    # The gate.
    "client_worker_died": (
        "a worker process of the client died; if the log shows no error, check whether this host ran out "
        "of memory"
    ),
    "round_interrupted": "the round was interrupted",
    "requests_failed": "{failed} of {total} requests failed: {said}",
    "other_failures": "{failed} more requests failed in other ways",
    "requests_not_sent": "{unsent} of {total} requests were not sent: {said}",
    "wrong_request_count": "it has {found} requests, not {asked}",
    "wrong_session_count": "it has {found} sessions, not {asked}",
    "no_usage": "{missing} of {total} replies stated no token usage, so their lengths are unknown",
    "wrong_input_length": _WRONG_INPUT,
    "wrong_text_length": _WRONG_INPUT + "; text needs the served model's tokenizer",
    "replies_cut_by_context": _WRONG_OUTPUT + "; its context may be too short",
    "replies_ended_early": _WRONG_OUTPUT + "; it may lack ignore_eos",
    "replies_too_long": _WRONG_OUTPUT,
    "too_many_without_text": (
        "{count} of {total} replies counted all their tokens but had no text, which is more than "
        "validity.max_without_text allows; if they are special tokens, `skip_special_tokens: false` in "
        "extra_body shows them on completions"
    ),
    "unexpected_hits": _HITS,
    "all_cached": _HITS + "; a decode node may report transfers as hits, which only a warm-up can tell apart",
    "client_lag": (
        "the client could not keep up: its own lag was {lag_ms:,.1f} ms at P95, against a median TTFT of "
        "{ttft_ms:,.1f} ms; give it a free core"
    ),
    "schedule_lag": (
        "the client could not keep to the schedule: requests left {lag_ms:,.1f} ms late at P99, against a "
        "median TTFT of {ttft_ms:,.1f} ms; give it a free core"
    ),
    "concurrency_not_reached": "the concurrency reached {reached}, not {asked}",
    "concurrency_not_held": (
        "concurrency {asked} was not held: the client's lag left its slots empty {idle:.0%} of the time; "
        "give it a free core"
    ),
    "rate_not_reached": "the rate reached {reached:.3g} requests/s, not {asked:g}: the client held it back",
    "rate_capped": (
        "the rate reached {reached:.3g} requests/s, not {asked:g}: the limit of {concurrency} in flight "
        "held it back"
    ),
    "search_unfinished": "the search is unfinished: it lacks a step at {rate:.3g} requests/s",
    # Why a step of a search did not meet its objective. The round stays valid.
    "step_failures": "{failed} requests failed",
    "step_over_limit": (
        "{over} of {total} requests had a {latency} over {limit_ms:g} ms, too many for P{percentile:g}"
    ),
    "step_overloaded": (
        "the server did not keep up: the wait grew by {growth_s:,.1f} s during {span_s:,.1f} s of arrivals"
    ),
    "step_stopped_early": "it was stopped early",
    "step_percentile_open": (
        "{over} of {total} requests had a {latency} over {limit_ms:g} ms, which leaves P{percentile:g} open"
    ),
    "step_too_short": "it lasted less than {latencies} times the latency of a request",
    "step_unsteady": "latency moved by {swing_s:,.2f} s, which could hide a growing queue",
    # A gate among the checks.
    "gate_failed": "gate {gate}: {check}: {status}: {said}",
    "gate_skipped": "gate {gate}: skipped: {said}",
    "gate_not_run": "gate {gate}: it has no result",
    # Another tool's file.
    "imported_problem": "{said}",
    "imported_failures": "{failed:g} of its requests failed",
    "imported_errors": "{failed:g} of its requests failed, the first with: {said}",
    "imported_silent_requests": (
        "{failed} of its requests failed: its own details show that they got no output"
    ),
    "imported_zero_ttft": "at least half of its requests failed: their TTFT is 0, so they got no output",
    "imported_no_output": "no request produced any output",
    "imported_no_figures": "the file gives no throughput and no latency for it",
    "imported_status": "the file gives its status as {said}",
    "imported_invalid": "the file marks it as invalid",
}
_DOUBTS = {
    "cached": _HITS + "; only `max_cached: {limit:g}` let that through",
    "unseen_tokens": (
        "the usage claims {claimed:,} output tokens, but the streams can have held {seen:,} at most; it is "
        "wrong, or the server hides tokens (on completions, `skip_special_tokens: false` in extra_body "
        "shows them)"
    ),
    "hidden_reasoning": (
        "{hidden:,} of the {tokens:,} output tokens are reasoning that was not streamed; TTFT includes their "
        "time, and those replies have no TPOT"
    ),
    "usage_disagrees": (
        "in {count} of {total} replies the usage does not add up, as when reasoning is not counted among the "
        "output tokens"
    ),
    "prompts_cut": (
        "the server seems to have cut {count} of {total} prompts: it counted {counted:,} tokens for one of "
        "at least {least:,}; serve a longer context, or give the case max_context"
    ),
    "fast_empty_replies": (
        "{count} replies without text took under half as long as the others, so their tokens may never "
        "have been generated"
    ),
    "buffered": (
        "{count} of {total} replies began with many tokens at once, which shortens TPOT; a proxy or gateway "
        "may be buffering the stream"
    ),
    "repeated_output": (
        "{count} of {total} replies only repeat {said!r}, as when a model computes NaN; a broken model may "
        "run faster than a working one"
    ),
    "overloaded": (
        "the server did not keep up with {rate:g} requests/s: the wait grew by {growth_s:,.1f} s during "
        "{span_s:,.1f} s of arrivals, so the latencies depend on the length of the round"
    ),
}
_WARNINGS = {
    "soak_failures": "{failed} of {total} requests failed: {said}",
    "died_again": "{said}",
    "wrong_warmup_answer": "the warm-up answer was wrong: {said!r}",
    "hits_below_ideal": (
        "{ideal:.1%} of the prompt tokens could have hit the prefix cache, but the server reports "
        "{cached:.1%}; its cache may be off, too small, or spread over replicas"
    ),
    "hits_partly_reported": (
        "{count} of {total} replies do not state their prefix-cache hits, so the cached share is estimated "
        "from the others; if they had none, it is {stated:.1%}"
    ),
    "empty_history": (
        "{count} of {total} replies had no answer, as when reasoning uses up the limit, so later turns have "
        "empty replies in their history; raise output_tokens"
    ),
    "requests_dropped": "{dropped} of the requests were dropped for exceeding a context of {context}",
    "throttled": _THROTTLED,
    "clock_lost": (
        _THROTTLED + ", down to {lowest_mhz:,.0f} of {full_mhz:,.0f} MHz: {loss:.0%} of its clock "
        "over the round"
    ),
    "foreign_process": "{card} had foreign processes on it: {count}",
    "foreign_memory": "{card} had {mib:,.0f} MiB in use outside the container, likely by a foreign process",
    "port_forward": (
        "requests went through `kubectl port-forward`, which adds latency and limits throughput; "
        "run dayzero inside the cluster for figures that are the engine's alone"
    ),
}
_INFORMATION = {
    # A round.
    "fresh_seed": "the server may have cached the usual prompts, so this round's come from a fresh seed",
    "warmup_was_cached": (
        "the warm-up found the usual prompts in the server's cache, so this round's come from a fresh seed"
    ),
    "counts_transfers": (
        "the server reports even prompts that it has never seen as cached, as a decode node does with those "
        "transferred to it, so its cache hits are unknown"
    ),
    "ids_refused": "the prompts are text, as the server refused token ids ({said})",
    "template_unmeasured": "the chat template was not measured: {said}",
    "vllm_client": (
        "measured by `vllm bench serve`, whose TTFT is to the first chunk of any kind, and which reports "
        "neither its own lag nor finish reasons"
    ),
    "dropped_by_server_context": (
        "requests were dropped by the context that this server lists; where deployments have other "
        "contexts, give the case max_context, so that they all drop the same ones"
    ),
    "hits_unreported": "the server does not report prefix-cache hits, so they could not be checked",
    "without_text": (
        "{count} of {total} replies counted all their tokens but had no text; they count in throughput, "
        "and in no latency"
    ),
    "no_tpot": (
        "{count} of {total} replies have no TPOT, because some of their tokens were not streamed, such as "
        "reasoning or the opening of a tool call"
    ),
    "no_itl_percentiles": "the client read too many chunks late to know ITL's percentiles; they are left out",
    "requests_resent": (
        "{count} of {total} requests were sent again, because the server closed a kept-alive connection "
        "without a reply; the time that this took is counted"
    ),
    "no_rate_confirmed": "no rate was shown to meet the objective, down to {rate:.3g} requests/s",
    "no_rate_missed": "no rate clearly missed the objective; the limit is at or above {rate:.3g}",
    # Telemetry.
    "on_no_card": "the server itself was on no card, so no card's figures count",
    "telemetry_gap": "a gap in the telemetry of {process}: {said}",
    "engine_metrics_gap": "a gap in the engine's metrics of {process}: {said}",
    "telemetry_lost": "telemetry could not be stored or read: {said}",
    # A start.
    "probed_in_pod": "a Pod's node is known only when it starts, so it is probed then",
    "held_not_probed": "not probed now, because `dayzero up` holds a server here",
    "proxied_port": (
        "requests went through a published port on the loopback, which docker and rootless podman relay in "
        "a process (docker-proxy or the like) that adds latency and uses CPU; set "
        "`container: {{network: host}}` for figures that are the engine's alone"
    ),
    "weights_not_seen": (
        "nothing shows that the server loaded ${variable}, so those weights are unverified and are not named"
    ),
    "other_weights": "{said}, so its weights are unverified and are not named",
    "no_tokenizer": "prompts were made without the model's tokenizer: {said}",
    "gguf_unconverted": "{said} is GGUF already and is served as it is, whether or not it is {asked}",
    "tag_moved": (
        "the tag {said} has moved to {current}; the locked {locked} is run until `dayzero lock --update`"
    ),
    # Another tool's file.
    "imported_caveat": "{said}",
    "timings_disagree": (
        "the file's {latency} figures disagree with its own timings, so none was computed from them"
    ),
    "failures_unstated": "the file does not say whether any request failed",
    "throughput_disagrees": "the file's output throughput is not its output tokens divided by its duration",
    "lengths_not_fixed": (
        "lengths were not fixed: the replies averaged {share:.0%} of the stated output tokens"
    ),
}

_BY_SEVERITY: dict[Severity, dict[str, str]] = {
    "problem": _PROBLEMS,
    "doubt": _DOUBTS,
    "warning": _WARNINGS,
    "info": _INFORMATION,
}
CODES = {
    code: (severity, sentence)
    for severity, sentences in _BY_SEVERITY.items()
    for code, sentence in sentences.items()
}

DOUBTED_METRICS = {
    "buffered": ["*_tpot_ms", "*_itl_ms", "slo_max_rate", "request_goodput"],
    "overloaded": ["*_ttft_ms", "*_first_chunk_ms", "*_first_answer_ms", "*_e2el_ms"],
}
"""The metrics that a doubt covers. Any other doubt covers all of them."""
