"""In one file, so that parallel workers start one engine at a time."""

import subprocess

import pytest

from tests.engines import offline


@pytest.mark.slow
@pytest.mark.parametrize(("package", "tests"), [("pyspark", "TestSpark"), ("ray", "TestRay")])
def test_on_the_real_engine(package, tests, tmp_path):
    for needed in (package, "moto.server", "s3fs"):
        pytest.importorskip(needed)
    options = ["-q", "--no-skips", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path]
    command = offline.command("-m", "pytest", *options, f"tests/engines/on_engines.py::{tests}")
    done = subprocess.run(command, cwd=offline.ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("start", [offline.spark, offline.ray])
def test_no_engine_starts_beside_a_network(start, monkeypatch):
    monkeypatch.setattr("socket.if_nameindex", lambda: [(1, "lo"), (2, "eth0")], raising=False)
    with pytest.raises(RuntimeError, match="may start only"), start():
        pass
