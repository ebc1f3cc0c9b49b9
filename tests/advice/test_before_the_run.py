"""What `dayzero plan` foresees: the hours, and weights that cannot fit."""

import pytest
from advice.advice_records import LADDER, Bench, metrics, study_text

from dayzero.cli.plan import plan
from dayzero.pipeline.estimate import estimate, work_ahead
from dayzero.pipeline.tasks import work_of
from dayzero.serving.weights_fit import fit_warning
from dayzero.study.reader import read_study


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text):
        (tmp_path / "study.yaml").write_text(text)
        return read_study(tmp_path / "study.yaml")

    return read


def test_the_estimate_scales_the_most_alike_records(read, tmp_path, capsys):
    read(study_text(a=""))
    plan(tmp_path / "study.yaml")
    assert "no estimate" in capsys.readouterr().out

    # A made-up start takes 65 s. A round takes 10 s, after a warm-up of 2 s.
    made = Bench(tmp_path, study_text(a=""))
    made.started("a", "s0", run="run")
    made.measure("a", "chat-c8", metrics(10))
    longer = study_text(cases=LADDER.replace("8: 100", "8: 300"), a="", b="flags: {--seed: 1}")
    work = [("b", "chat-c8")] * 3 + [("b", "chat-c32")]
    for text in longer, longer.replace("study: demo", "study: next"):
        found = estimate(read(text), ["a", "b"], work)
        assert (found.starts_s, found.work_s, found.unknown) == (130, 96, ["chat-c32"])
    assert not estimate(read(longer.replace("example/model", "example/other")), ["a"], work).studies

    read(longer)
    plan(tmp_path / "study.yaml")
    assert "time: at least" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("keys", "warns"),
    [
        ("expect: {count: 1, memory_gib: 80}", True),
        ("expect: {count: 8, memory_gib: 80}", True),
        ("expect: {count: 8, memory_gib: 80}, flags: {-tp: 2}", False),
        ("expect: {count: 2, memory_gib: 24}, flags: {-tp: 2}", True),
        ("expect: {count: 8, memory_gib: 24}, flags: {-tp: 2, -pp: 4}", False),
        ("expect: {count: 8, memory_gib: 24}, flags: {--data-parallel-size: 8}", False),
        ("expect: {model: NVIDIA H100}", True),
        ("expect: {model: H200}", False),
        ("expect: {count: 1}", False),
    ],
)
def test_weights_that_cannot_fit(read, tmp_path, keys, warns):
    (tmp_path / "weights").mkdir()
    # Mistral's second copy of the weights is not loaded. The files are sparse, and take no room.
    for name in "model.safetensors", "consolidated.safetensors":
        with (tmp_path / "weights" / name).open("wb") as file:
            file.truncate(100 * 2**30)
    study = read(study_text(a=keys).replace("{repo: example/model, revision: abc}", "{path: weights}"))
    assert bool(fit_warning(study, study.deployments["a"])) == warns


def test_the_estimate_of_a_sweep_has_its_screening_and_its_finalists(read):
    study = read(study_text("ttft_ms: 500, finalists: 1", top="starts: 3", a="sweep: {--seed: [1, 2]}"))
    starts, work = work_ahead(work_of(study), [], study.deployments)
    assert len(starts) == 3 + 3  # one for each to be screened, and three for the finalist
    assert len(work) == 3 * 3 + 3 * 3  # three loads for each, and three rounds of them for the finalist
