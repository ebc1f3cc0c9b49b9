"""The search and its rules against servers of known capacity, in simulated time."""

import random

import pytest
from capacity import queues
from capacity.queues import SHAPES, Batching, Limiter, Slots

from dayzero.metrics.queueing import trend_of
from dayzero.metrics.requests import Requests
from dayzero.records.timings import Guess, Objective, Request
from dayzero.rules.search import EarlyStop
from dayzero.rules.steps import assess_step, fewest_requests, is_overloaded, shows_percentile
from dayzero.study.cases import Slo


@pytest.mark.parametrize("shape", SHAPES)
def test_the_rate_found_is_within_the_capacity_and_near_the_true_rate(shape):
    server, limits, requests = SHAPES[shape]
    true_rate = queues.true_rate(server, Slo(**limits), random.Random(0))
    for seed, max_rate in enumerate((64, 50, 90)):
        found = queues.search(server, Slo(**limits, max_rate=max_rate), requests, random.Random(seed))
        assert 0.8 * true_rate <= found.held <= 1.05 * server.capacity
        assert found.held < found.missed <= 1.6 * found.held
        assert found.missed >= 0.9 * true_rate


def test_the_ends_of_the_range_cost_few_steps():
    nothing = queues.search(Limiter(10), Slo(ttft_ms=1), 200, random.Random(0))
    assert (nothing.held, nothing.missed) == (0, 0.25)
    assert len(nothing.steps) <= 5 and all(step.trend.requests < 25 for step in nothing.steps)
    everything = queues.search(Limiter(1000), Slo(ttft_ms=500), 20, random.Random(0))
    assert (everything.held, everything.missed) == (64, None)
    assert sum(step.trend.requests for step in everything.steps) < 600


def test_a_measured_service_rate_saves_the_long_steps_near_the_capacity():
    for seed in range(5):
        found = queues.search(Limiter(10), Slo(ttft_ms=5000, min_rate=8, steps=4), 100, random.Random(seed))
        assert 8 <= found.held <= 10 < found.missed
        assert found.seconds < 180


def test_a_short_step_whose_queue_grew_by_chance_does_not_lower_a_rate_below_the_service_rate():
    server, limits, requests = SHAPES["a limiter, TPOT only"]
    found = [
        queues.search(server, Slo(**limits), requests, random.Random(seed)) for seed in range(1000, 1020)
    ]
    assert min(result.held for result in found) >= 0.8 * server.capacity


def test_no_step_is_longer_than_max_requests():
    found = queues.search(Slots(64, 5), Slo(ttft_ms=60_000, max_requests=150), 16, random.Random(0))
    assert max(step.trend.requests for step in found.steps) == 150 and 0 < found.held < 12.8


@pytest.mark.parametrize(("over", "requests"), [(0, 59), (1, 93), (5, 208)])
def test_the_binomial_rule(over, requests):
    assert shows_percentile(over, requests, 95) and not shows_percentile(over, requests - 1, 95)
    assert fewest_requests(95) == 59


def step(count, slow, percentile=95):
    requests = [
        Request(n, n * 10**6, n * 10**6 + 3000, gaps_us=[2000 if n in slow else 500, 100], output_tokens=2)
        for n in range(count)
    ]
    found = assess_step(1, Objective(percentile, ttft_ms=1), Requests(requests))
    if found.met:
        return "met"
    return "missed" if found.missed else "unresolved"


def test_a_step_is_met_missed_or_unresolved():
    assert [step(58, []), step(59, []), step(59, [7])] == ["unresolved", "met", "unresolved"]
    assert step(100, range(0, 100, 5)) == "missed"
    assert step(100, range(40, 60)) == "unresolved"  # one burst is one event
    assert [step(59, [], 100), step(59, [7], 100)] == ["met", "missed"]


@pytest.mark.parametrize(
    ("server", "rate", "limits"),
    [(Limiter(10), 20, {"tpot_ms": 40}), (Batching(), 10, {"tpot_ms": 10}), (Slots(4, 0.5, room=4), 20, {})],
)
def test_a_hopeless_step_stops_early(server, rate, limits):
    goal = Objective(95, **limits)
    sent, reason = queues.run_step(server, rate, 2000, EarlyStop(rate, goal, 2000), random.Random(0))
    assert reason and len(sent) < 400 and assess_step(rate, goal, Requests(sent), cut_short=True).missed


def overloaded(server, load, count, seed):
    rng, rate = random.Random(seed), load * server.capacity
    requests = queues.requests(server, queues.times(rate, count, rng), rng)
    return is_overloaded(trend_of(Requests(requests).rows()), rate)


@pytest.mark.parametrize(
    "server", [Limiter(10), Slots(1, 0.2, varied=True), Slots(16, 2), Batching(max_batch=32)]
)
def test_an_open_loop_is_called_overloaded_when_it_is(server):
    assert all(overloaded(server, 4, 60, seed) and overloaded(server, 1.2, 1500, seed) for seed in range(3))
    assert not any(overloaded(server, 0.7, count, seed) for count in (10, 40, 300) for seed in range(10))


@pytest.mark.parametrize("shape", ["many servers, varied lengths", "batching, loose TTFT", "a bounded queue"])
def test_a_predicted_rate_is_near_the_true_one_and_is_tried_at_once(shape):
    server, limits, requests = SHAPES[shape]
    slo, rng = Slo(**limits), random.Random(0)
    guess, true_rate = queues.guess_from_ladder(server, slo, rng), queues.true_rate(server, slo, rng)
    found = queues.search(server, slo, requests, rng, guess)
    assert found.steps[0].rate == guess.rate == pytest.approx(true_rate, rel=0.12)
    assert 0.85 * true_rate <= found.held <= server.capacity and found.held < found.missed
    assert len(found.steps) <= 5


@pytest.mark.parametrize("wrong_by", [0.2, 0.6, 0.8, 1.2, 2, 10])
@pytest.mark.parametrize("shape", ["batching, TPOT only", "many servers, loose TTFT"])
def test_a_wrong_prediction_costs_only_time(shape, wrong_by):
    server, limits, requests = SHAPES[shape]
    true_rate = queues.true_rate(server, Slo(**limits), random.Random(0), count=5000)
    guess = Guess(wrong_by * true_rate, requests=1000)
    found = queues.search(server, Slo(**limits, max_rate=200), requests, random.Random(0), guess)
    assert 0.8 * true_rate <= found.held <= min(1.14 * true_rate, 1.05 * server.capacity)
    assert found.held < found.missed <= 1.8 * found.held
