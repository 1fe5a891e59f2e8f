import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"

# What each prints, and the optional package that it needs.
EXPECTED = {
    "quickstart": ("Review.stars\n  feature 'stars': 11 is greater than 5", None),
    "object_detection": ("(32, 32, 3) [0.0, 0.25]", "PIL"),
    "parsed_sentences": ("sleeps/VERB -> ROOT\nfeature lists: ['tokens/head', 'tokens/tag'", None),
    "parallel_shards": ("4 parts, 12 shards, 10,000 records in order", None),
    "transitions": ("10 episodes", None),
    "three_versions": ("a kilometre costs 0.500\n300 trips, the first from Oslo to Bergen", None),
    "csv_to_records": (
        "line 7: more cells than the header has\nkept: ['setosa', 'virginica']",
        None,
    ),
    "tensorboard_sync": ("sine peaks at step 7: 0.995", "PIL"),
    "tensorboard_async": ("wrote runs/async/events.out.tfevents", "PIL"),
    "chat_responses": ("large: 25 responses, 625 tokens, 5 call a tool", "openai"),
    "test_roundtrip": ("Reading round-trips", None),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_the_example_runs(name, tmp_path):
    output, package = EXPECTED[name]
    if package:
        pytest.importorskip(package)
    command = [sys.executable, "-W", "error", EXAMPLES / f"{name}.py"]
    assert output in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_every_example_is_run_by_some_test():
    tests = "".join(path.read_text() for path in Path(__file__).parent.rglob("test_*.py"))
    assert [path.name for path in EXAMPLES.glob("*.py") if path.stem not in tests] == []
