"""A real TensorBoard, on loopback, serves what we write."""

import json
import re
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request

import numpy as np
import pytest
from pydantic import BaseModel

from typedrecord._wire.images import decode_image
from typedrecord.tensorboard import EventReader, EventWriter

pytest.importorskip("tensorboard")
pytest.importorskip("PIL")

pytestmark = pytest.mark.slow

# Without TensorFlow, which TensorBoard does not need and takes seconds to import.
LAUNCH = (
    "import sys; sys.modules['tensorflow'] = None; from tensorboard import main; main.run_main()"
)
PIXELS = np.arange(105, dtype=np.uint8).reshape(5, 7, 3)


class Metrics(BaseModel):
    accuracy: float


class Board:
    def __init__(self, address, writer):
        self.address = address
        self.writer = writer
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, route, query):
        with self._opener.open(f"{self.address}data/plugin/{route}?{query}", timeout=30) as reply:
            return reply.read()

    def series(self, route, tag, **more):
        """The route's answer, once TensorBoard has loaded the tag."""
        query = urllib.parse.urlencode({"run": "run", "tag": tag, **more})
        for _ in range(300):
            try:
                if answer := json.loads(self.get(route, query)):
                    return answer
            except urllib.error.HTTPError as error:
                error.close()
            time.sleep(0.1)
        pytest.fail(f"TensorBoard never served {tag}")


@pytest.fixture(scope="module", params=["true", "false"], ids=["rust loader", "python loader"])
def board(request, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("logs")
    options = [
        "--host=127.0.0.1",
        "--port=0",
        "--reload_interval=1",
        f"--load_fast={request.param}",
    ]
    command = [sys.executable, "-c", LAUNCH, f"--logdir={logdir}", *options]
    with EventWriter(logdir / "run") as writer:
        at = {"step": 3, "wall_time": 100}
        writer.write_scalar("loss", 0.5, **at)
        writer.write_record(Metrics(accuracy=0.75), **at)
        writer.write_histogram("weights", [2, 2], **at)
        writer.write_image("one", PIXELS, **at)
        writer.write_images("two", [PIXELS, 255 - PIXELS], **at)
        writer.write_audio("tone", np.sin(np.arange(80)), sample_rate=8000, **at)
        writer.write_text("note", "**héllo**", **at)
        writer.write_tensor("table", [["a", "b"]], plugin="text", **at)
        writer.flush()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                found = (re.search(r"http://127\.0\.0\.1:\d+/", line) for line in server.stderr)
                yield Board(next(filter(None, found))[0], writer)
            finally:
                server.terminate()


def test_scalars_and_records(board):
    assert board.series("scalars/scalars", "loss") == [[100, 3, 0.5]]
    assert board.series("scalars/scalars", "accuracy") == [[100, 3, 0.75]]


def test_histograms(board):
    assert board.series("histograms/histograms", "weights") == [[100, 3, [[2, 2, 2]]]]
    ((_, step, percentiles),) = board.series("distributions/distributions", "weights")
    assert (step, {value for _, value in percentiles}) == (3, {2})


@pytest.mark.parametrize(
    ("tag", "sample", "pixels"), [("one", 0, PIXELS), ("two", 0, PIXELS), ("two", 1, 255 - PIXELS)]
)
def test_images(board, tag, sample, pixels):
    (entry,) = board.series("images/images", tag, sample=sample)
    served = board.get("images/individualImage", entry["query"])
    np.testing.assert_array_equal(decode_image(served), pixels)


def test_audio(board):
    (entry,) = board.series("audio/audio", "tone")
    (item,) = EventReader(board.writer.path).audio()
    assert entry["contentType"] == "audio/wav"
    assert board.get("audio/individualAudio", entry["query"]) == item.value


def test_text_and_tensors(board):
    assert "<strong>héllo</strong>" in board.series("text/text", "note")[0]["text"]
    assert "<td><p>b</p></td>" in board.series("text/text", "table")[0]["text"]


def test_a_new_event_appears_with_no_flush(board):
    board.writer.write_scalar("live", 1, step=4, wall_time=101)
    assert board.series("scalars/scalars", "live") == [[101, 4, 1]]
