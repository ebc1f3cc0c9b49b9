"""The entry point of deploy/job.yaml, as the uid that it names, which has no entry in /etc/passwd."""

import shlex
import subprocess

import pytest
import yaml
from workbench import ENGINE, ROOT

pytestmark = pytest.mark.cluster
_, JOB = yaml.safe_load_all((ROOT / "deploy/job.yaml").read_text())
POD = JOB["spec"]["template"]["spec"]
[CONTAINER] = POD["containers"]
UID = POD["securityContext"]["runAsUser"]
# In a mount namespace of its own, so that this host's file stays as it is.
WITH_PASSWD = 'mount --bind "$0" /etc/passwd && exec "$@"'
# What a file system without locks answers, such as Lustre mounted with noflock.
NO_FLOCK = """\
import errno, fcntl, os
def flock(file, operation, real=fcntl.flock):
    descriptor = file if isinstance(file, int) else file.fileno()
    if os.readlink(f"/proc/self/fd/{descriptor}").startswith(os.environ["WITHOUT_LOCKS"]):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    real(file, operation)
fcntl.flock = flock
"""


@pytest.fixture
def job(workbench_of):
    """The bench's folder stands for /work. The image's own HOME is read-only."""
    bench = workbench_of(UID, rounds=1)
    bench.home.chmod(0o555)
    study, programs = bench.tmp / "study", bench.tmp / "bin"
    study.mkdir()
    programs.mkdir()
    bench.study["deployments"]["a"]["command"] = shlex.join(["python3", "-S", str(ENGINE)]) + " $PORT a"
    (study / "study.yaml").write_text(yaml.safe_dump(bench.study))
    (programs / "dayzero").write_text(f'#!/bin/sh\nexec {bench.python} -m dayzero "$@"\n')
    (programs / "dayzero").chmod(0o755)
    (bench.tmp / "passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    security = POD["securityContext"]
    as_its_user = ["setpriv", f"--reuid={UID}", f"--regid={security.get('runAsGroup', 0)}"]
    as_its_user += [f"--groups={security['fsGroup']}", "--no-new-privs"]
    stated = {variable["name"]: variable["value"] for variable in CONTAINER["env"] if "value" in variable}

    def run(*, with_its_variables=True, **variables):
        env = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(bench.home)}
        env["DAYZERO_HOST_LOCK"] = bench.env["DAYZERO_HOST_LOCK"]
        if with_its_variables:
            env |= {name: value.replace("/work", str(bench.folder)) for name, value in stated.items()}
        command = [word.replace("/study/", f"{study}/") for word in CONTAINER["command"]]
        done = subprocess.run(
            ["unshare", "--mount", "sh", "-c", WITH_PASSWD, bench.tmp / "passwd", *as_its_user, *command],
            cwd=bench.folder,
            env=env | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert "Traceback" not in done.stdout, done.stdout
        return done

    return bench, run


def test_the_job_measures_and_writes_its_report(job):
    bench, run = job
    done = run()
    assert done.returncode == 0, done.stdout
    assert list(bench.rounds()) == ["a/one-c1/round1"]
    assert (bench.folder / "reports/demo/index.html").exists()


def test_without_the_jobs_variables_a_read_only_home_is_named_and_its_remedy_works(job):
    bench, run = job
    done = run(with_its_variables=False)
    assert done.returncode
    assert str(bench.home) in done.stdout
    assert "XDG_CACHE_HOME" in done.stdout
    done = run(with_its_variables=False, XDG_CACHE_HOME=str(bench.folder / "cache"))
    assert done.returncode == 0, done.stdout
    assert (bench.folder / "reports/demo/index.html").exists()


def test_a_claim_without_flock_is_named(job):
    bench, run = job
    (bench.tmp / "sitecustomize.py").write_text(NO_FLOCK)
    done = run(PYTHONPATH=str(bench.tmp), WITHOUT_LOCKS=str(bench.folder))
    assert done.returncode
    assert f"cannot lock {bench.folder}/" in done.stdout
    assert not bench.starts()
