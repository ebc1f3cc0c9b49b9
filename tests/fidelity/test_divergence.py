"""The KL divergence from top lists, and the intervals over texts."""

import math

import numpy as np
import pytest
from scipy.stats import entropy

from dayzero.engines.logprobs import Request
from dayzero.engines.registry import ENGINES
from dayzero.metrics.divergence import kl_divergence
from dayzero.metrics.fidelity_intervals import mean_interval, p99_interval, share_interval
from dayzero.records.scores import Position, Scores, Series
from dayzero.rules.fidelity import noise_floor


def top_of(probabilities, size):
    ids = np.argsort(-probabilities)[:size]
    logprobs = np.log(probabilities[ids]).tolist()
    return Position(context="", text=0, depth=1, ids=ids.tolist(), logprobs=logprobs)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


@pytest.mark.parametrize("noise", [0.01, 0.3, 3, 10])
def test_it_is_exact_for_whole_lists_and_a_close_lower_bound_for_their_tops(noise):
    random = np.random.RandomState(1)
    bounds, truths = [], []
    for _ in range(30):
        logits = random.normal(0, 3, 200)
        p, q = softmax(logits), softmax(logits + random.normal(0, noise, 200))
        assert kl_divergence(top_of(p, 200), top_of(q, 200)) == pytest.approx(entropy(p, q), abs=1e-5)
        bounds.append(kl_divergence(top_of(p, 20), top_of(q, 20)))
        truths.append(entropy(p, q))
        assert bounds[-1] <= truths[-1] + 1e-5
    assert sum(bounds) > sum(truths) / 2


def test_lists_without_a_token_in_common_are_far_apart():
    p = softmax(-np.arange(100.0))
    assert kl_divergence(top_of(p, 5), top_of(p[::-1], 5)) > 3


def test_one_text_that_repeats_the_swapped_words_does_not_set_the_noise_floor():
    logits = np.arange(10.0)
    plain, rounded, changed = (top_of(softmax(logits * scale), 10) for scale in (1, 1.02, 0.2))

    def series(*tops):
        named = [top.model_copy(update={"context": str(text), "text": text}) for text, top in enumerate(tops)]
        return Series(positions=named)

    scores = Scores(series={"plain": series(*[plain] * 4), "swapped": series(*[rounded] * 3, changed)})
    assert noise_floor(scores) == pytest.approx(kl_divergence(plain, rounded))


def test_the_interval_of_the_mean_covers_the_truth_though_a_texts_positions_are_alike():
    random = np.random.RandomState(2)
    covered = 0
    for _ in range(400):
        by_text = random.gamma(4, 1 / 4, (8, 1)) * random.exponential(0.003, (8, 16))
        low, high = mean_interval(by_text.tolist())
        covered += low <= 0.003 <= high
    assert 0.91 <= covered / 400 <= 0.99


def test_full_agreement_still_has_an_interval_and_one_bad_text_widens_it():
    assert share_interval([[1.0] * 16] * 8) == pytest.approx((0.958, 1), abs=0.001)
    spread = share_interval([[0.0] * 2 + [1.0] * 14] * 8)
    in_one_text = share_interval([[0.0] * 16] + [[1.0] * 16] * 7)
    assert in_one_text[0] < 0.5 < spread[0] < 0.875 < spread[1]


def test_the_interval_of_the_p99_runs_from_the_samples_without_the_worst_text_to_those_with_it():
    assert p99_interval([[0.0, 1.0]] * 3 + [[0.0, 5.0]]) == (1, 5)


@pytest.mark.parametrize("interval", [mean_interval, share_interval, p99_interval])
def test_one_text_gives_no_interval(interval):
    assert all(map(math.isnan, interval([[0.0, 1.0]])))


def test_llama_cpp_lists_nothing_for_a_token_that_is_part_of_a_character():
    entries = [{"id": token, "top_logprobs": [{"id": token, "logprob": -1}]} for token in (40940, 247, 44083)]
    reply = {"tokens": [40940, 27948, 247, 44083], "completion_probabilities": entries}
    answer = ENGINES["llama.cpp"].dialect.logprobs.read(
        Request([1], 1, 4), reply | {"tokens_evaluated": 1, "timings": {}}
    )
    assert answer.generated_tops == [{40940: -1}, {}, {247: -1}, {44083: -1}]
