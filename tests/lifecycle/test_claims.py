"""The claim that a job sends to the supervisor."""

from workbench import case

from dayzero.processes import Identity
from dayzero.serving.protocol import Claim
from dayzero.study.reader import read_study
from dayzero.yaml_text import yaml_text


def received_claim(folder, size):
    deployments = {"a": {"engine": "openai", "url": "http://127.0.0.1:1"}}
    text = yaml_text({"study": "demo", "cases": {"one": case(size)}, "deployments": deployments})
    (folder / "study.yaml").write_text(text)
    claim = Claim(study=read_study(folder / "study.yaml"), deployment="a", run="1", owner=Identity.own())
    return Claim.model_validate_json(claim.model_dump_json(exclude_defaults=True))


def test_a_study_is_read_again_only_when_it_has_changed(tmp_path):
    first, same, edited = (received_claim(tmp_path, size).study for size in (11, 11, 12))
    assert same is first
    assert [study.deployments["a"].matrix[0].input_tokens for study in (first, edited)] == [11, 12]
