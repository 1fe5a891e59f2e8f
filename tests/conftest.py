import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever modules are loaded, so a test's examples would
# depend on the tests that ran before it in its process. It has no setting to turn that off.
providers._get_local_constants = lambda: providers._local_constants

# Whatever test uses one of these starts TensorFlow or an S3 server.
SLOW_FIXTURES = {"tf", "moto_server"}


def pytest_itemcollected(item):
    if SLOW_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("exhaustive"):
        item.add_marker("slow")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


def pytest_make_parametrize_id(val, argname):
    # Bytes can hold a timestamp, as gzip's do, and parallel workers must agree on each test's id.
    return argname if isinstance(val, bytes) else None


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


@pytest.fixture(scope="session")
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files that other projects wrote."""
    folder = os.environ.get("TYPEDRECORD_CORPUS")
    if not folder:
        pytest.skip("TYPEDRECORD_CORPUS is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def corpus_manifest(corpus):
    return json.loads((corpus / "manifest.json").read_text())
