"""Accuracy, sample by sample."""

import random

import pytest
from analysis.report_text import found
from analysis.synthetic_records import Recorder, deployment

from dayzero.analysis import load
from dayzero.analysis.accuracy import compare_samples
from dayzero.checks import accuracy, evidence
from dayzero.judging.slots import Slots
from dayzero.metrics.accuracy import sample_scores
from dayzero.publishing.audits.checks import sample_problems
from dayzero.publishing.audits.outcome import Audit
from dayzero.study.check_settings import Accuracy


def output(scores, prompt="p", total=None):
    """What lm-eval gives for a task with these scores of its samples."""
    samples = [
        {"doc_id": number, "filter": "none", "acc": score, "resps": [[str(score)]]}
        | {"doc_hash": f"d{number}", "prompt_hash": prompt, "target_hash": "t"}
        for number, score in enumerate(scores)
    ]
    return {
        "version": "0.4.13",
        "log": "",
        "results": {"task": {"acc,none": total or sum(scores) / len(scores)}},
        "configs": {"task": {"metric_list": [{"metric": "acc", "aggregation": "mean"}]}},
        "higher_is_better": {"task": {"acc": True}},
        "n-samples": {"task": {"effective": len(scores)}},
        "samples": {"task": samples},
    }


def study_of(folder, **outputs):
    recorder = Recorder(folder, *(deployment(name, checks=["accuracy"]) for name in outputs))
    for name, own in outputs.items():
        results = accuracy.results_of(own, "task", Accuracy())
        recorder.checks(
            name, "accuracy", *(r.model_copy(update={"evidence": "evidence/task.json"}) for r in results)
        )
        evidence.keep(
            Slots(recorder.results, recorder.plans[name]).checks("accuracy").folder(1), "task", own, ()
        )
    return load(recorder.results)


def compared(before, after):
    return compare_samples(*(sample_scores(output(scores), "task", "acc") for scores in (before, after)))


def test_a_loss_that_the_standard_errors_would_hide_is_proved(tmp_path):
    # 50% against 46% of 200 samples: each score has a standard error of 3.5 points.
    original, worse = [1] * 100 + [0] * 100, [0] * 8 + [1] * 92 + [0] * 100
    study = study_of(tmp_path, a=output(original), b=output(worse), c=output(original))
    assert list(study.accuracy_comparisons["verdict"]) == ["worse", "unresolved", "better"]
    loss, equal, _ = study.accuracy_comparisons.itertuples()
    assert (loss.gained, loss.lost, loss.same_replies, loss.p_value) == (0, 8, 192, 2 / 2**8)
    assert (loss.difference, loss.low, loss.high) == pytest.approx((-0.04, -0.0698, -0.0094), abs=1e-4)
    assert equal.low < 0 < equal.high
    assert [abs(values["difference"]) for values in found(study, "accuracy_differs")] == pytest.approx(
        [0.04, 0.04]
    )


def test_only_samples_with_the_same_prompt_are_paired(tmp_path):
    scores = [1, 0, 1, 1]
    outputs = {
        "shorter": output(scores[:3]),
        "other": output(scores, "q"),
        "no_mean": output(scores, total=9),
    }
    frame = study_of(tmp_path, a=output(scores), **outputs).accuracy_comparisons.query("baseline == 'a'")
    assert frame[["samples", "unpaired", "verdict"]].to_numpy().tolist() == [
        [3, 1, "unresolved"],
        [0, 8, "not compared"],
        [0, 4, "not compared"],
    ]


def test_graded_scores_get_a_paired_t_interval():
    row = compared([0.1, 0.5, 0.7], [0.2, 0.7, 1.0])
    half = 4.302653 * 0.1 / 3**0.5
    assert (row["low"], row["high"]) == pytest.approx((0.2 - half, 0.2 + half))


def test_the_interval_holds_the_true_difference_95_times_in_100():
    rng, covered = random.Random(0), 0
    for _ in range(100):
        pairs = rng.choices([(1, 1), (0, 0), (1, 0), (0, 1)], [60, 30, 7, 3], k=100)
        row = compared(*zip(*pairs, strict=True))
        covered += row["low"] <= -0.04 <= row["high"]
    assert 90 <= covered < 100


def test_the_audit_checks_a_score_against_its_samples():
    original, changed, shortened = output([1, 0, 0]), output([1, 1, 0], total=1 / 3), output([1, 1, 1])
    shortened["samples"]["task"].pop()
    assert [
        len(list(sample_problems(evidence_file, Audit()))) for evidence_file in (original, changed, shortened)
    ] == [0, 1, 1]
