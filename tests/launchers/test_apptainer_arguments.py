"""What Apptainer is asked to do, as `plan` shows it."""

import shlex

import pytest

from dayzero.cli.plan import plan
from dayzero.errors import DayzeroError
from dayzero.provenance.prepare import prepare_engine
from dayzero.serving.launchers.apptainer import InApptainer
from dayzero.study.reader import read_study

APPTAINER = {"runtime": "apptainer"}


@pytest.fixture
def planned(deployment, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DAYZERO_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def show(**keys):
        deployment(**{"container": APPTAINER} | keys)
        plan(tmp_path / "study.yaml", full=True)
        lines = capsys.readouterr().out.replace("\\\n", "").splitlines()
        [command] = [line for line in lines if "--cleanenv" in line]
        return shlex.split(command), lines

    return show


@pytest.mark.parametrize("runtime", ["apptainer", "singularity", "/opt/site/bin/apptainer"])
def test_the_plan_is_apptainers_and_not_dockers(planned, runtime, tmp_path):
    digest = "1" * 64
    words, _ = planned(container={"runtime": runtime}, image=f"org/engine@sha256:{digest}")
    assert words[:3] == [runtime, "--quiet", "exec"]
    assert words[-1] == str(tmp_path / "cache/images" / digest / "image.sif")
    assert f"type=bind,source={tmp_path / 'm'},destination=/model,ro" in words
    assert not {"run", "--name", "--publish", "--volume", "--gpus", "--env"} & set(words)


@pytest.mark.parametrize(
    ("keys", "nvidia", "variable"),
    [
        ({"expect": {"count": 8}}, True, None),
        ({"devices": [2, 3]}, True, "export CUDA_VISIBLE_DEVICES=2,3"),
        ({"devices": [], "expect": {"count": 8}}, False, "export CUDA_VISIBLE_DEVICES=''"),
        ({"devices": [1], "expect": {"accelerator": "ascend"}}, False, "export ASCEND_RT_VISIBLE_DEVICES=1"),
    ],
)
def test_it_gets_only_its_gpus(planned, keys, nvidia, variable):
    words, lines = planned(**keys)
    assert ("--nv" in words) == nvidia
    assert next((line for line in lines if "VISIBLE_DEVICES" in line), None) == variable


def test_the_gpus_that_slurm_allots_pass_into_the_image(planned, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    assert "export CUDA_VISIBLE_DEVICES=4,5" in planned(expect={"count": 2})[1]


def test_a_volume_may_replace_tmp_and_the_image_is_unpacked_only_once(planned):
    words, _ = planned(container=APPTAINER | {"volumes": "/fast:/tmp", "options": "--unsquash --rocm"})
    assert [word for word in words if word.endswith(":/tmp")] == ["/fast:/tmp"]
    assert words[-2:] == ["--rocm", "/SCRATCH/image"]
    assert "--unsquash" not in words


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"container": APPTAINER | {"context": "far"}}, "remove context"),
        ({"container": APPTAINER | {"network": "bridge"}}, "remove network"),
        ({"container": APPTAINER | {"options": "--compat"}}, "--compat would hide"),
        ({"container": APPTAINER | {"options": "--ulimit memlock=-1"}}, "--ulimit is an option of docker"),
        ({"image": "engine.sif"}, "runtime: apptainer"),
    ],
)
def test_settings_that_cannot_work_are_refused(deployment, keys, message):
    with pytest.raises(DayzeroError, match=message):
        deployment(**keys)


def test_a_users_own_image_file_is_locked_by_its_hash(planned, tmp_path):
    file = tmp_path / "My Engine.sif"
    assert planned(image=file.name)[0][-1] == str(file)
    study = read_study(tmp_path / "study.yaml")

    def prepare():
        served = study.deployments["a"]
        prepared = prepare_engine(study, served, print)
        InApptainer.fetch_images(prepared, served, print)
        return prepared

    with pytest.raises(DayzeroError, match="is no file"):
        prepare()
    file.write_bytes(b"abc")
    prepared = prepare()
    assert prepared.image_files == {file.name: file}
    assert prepared.record.image_files[file.name].startswith("ba7816bf8f01cfea")
    file.write_bytes(b"other")
    with pytest.raises(DayzeroError, match="not the locked sha256:ba7816bf"):
        prepare()
