import pytest

from dayzero.rules.durations import START, Took, seconds_left, usual_seconds
from dayzero.rules.turns import Planned
from dayzero.wording import rough_duration


def test_each_task_takes_the_time_of_its_closest_match_and_each_start_is_added():
    timings = [Took("a", "short", 10), Took("a", "long", 100), Took("b", "short", 40)]
    timings += [Took("a", START, 600), Took("a", START, 0), Took("b", START, 200)]
    tasks = [("b", "short"), ("b", "long"), ("c", "short"), ("c", "new")]
    remaining = [Planned(deployment, case, 1) for deployment, case in tasks]
    assert seconds_left(remaining, timings) == 40 + 100 + 400 + 25 + 40
    assert seconds_left(remaining, []) is None


@pytest.mark.parametrize(("seconds", "words"), [(0.2, "1 s"), (150.1, "3 min"), (3599, "1 h 0 min")])
def test_rough_duration(seconds, words):
    assert rough_duration(seconds) == words


def test_work_takes_the_median_of_its_deployment_or_else_its_engine_or_else_any():
    ended = [Took("a", "chat", seconds, "vllm") for seconds in (10, 20, 900)]
    ended += [Took("b", "chat", 40, "vllm"), Took("c", "chat", 50, "sglang")]
    assert usual_seconds(ended, "a", "chat", "vllm") == 20
    assert usual_seconds(ended, "new", "chat", "vllm") == 30
    assert usual_seconds(ended, "new", "chat", "llama.cpp") == 40
    assert usual_seconds(ended, "a", START, "vllm") is None
