"""The commands work from an installed package, in a folder that has no checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

from workbench import ROOT

COMPILED_READER = "dayzero/load/client/compiled_reads.abi3.so"


def build_wheel(folder, **variables):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True)
    return next(folder.glob("*.whl"))


def test_a_wheel_is_built_without_a_compiler_too(tmp_path, capfd):
    wheel = build_wheel(tmp_path, CC=str(tmp_path / "no-compiler"))
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert COMPILED_READER not in archive.namelist()
    assert "compiled_reads.c" in capfd.readouterr().err


def test_a_wheel_carries_the_whole_workflow(workbench, tmp_path):
    wheel = build_wheel(tmp_path)
    assert "-cp311-abi3-linux_" in wheel.name
    site = tmp_path / "site"
    shutil.unpack_archive(wheel, site, "zip")
    assert (site / COMPILED_READER).exists()
    bench = workbench(rounds=1)
    bench.env["PYTHONPATH"] = str(site)

    assert "starter/study.yaml" in bench.dayzero("init", "starter")
    assert "0 done" in bench.dayzero("status", "starter/study.yaml")
    assert "exists" in bench.dayzero("init", "starter", ok=False)

    output = bench.dayzero("run", "study.yaml", "--cores", "8")
    assert str(site / "dayzero/bundled/profiles/default") in output
    assert str(ROOT / "workflow") not in output
    assert (bench.folder / "reports/demo/index.html").exists()
    assert "1 done, 0 failed, 0 pending" in bench.dayzero("status", "study.yaml")
