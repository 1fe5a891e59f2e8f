import pytest

import typedrecord as tr
from tests.cli.running import run
from tests.payloads import ints, model_of, payload_of

LONG = "9" * 100_000


@pytest.mark.parametrize("cell", [f"0.{LONG}", f"[0.{LONG}, 1]"])
def test_a_warning_cuts_a_long_number(tmp_path, cell):
    (tmp_path / "a.jsonl").write_text(f'{{"a": {cell}}}\n')
    result = run("convert a.jsonl a.tfrecord")
    assert "cannot hold 0.999" in result.err
    assert len(result.err) < 500


@pytest.mark.parametrize("key", [LONG, "9 " * 50_000])
def test_an_error_cuts_a_long_key_and_says_by_how_much(key):
    with pytest.raises(tr.DecodeError, match=r"the key is missing.* more characters\)") as caught:
        tr.codec_for(model_of(int)).unpack(payload_of({key: ints(1)}))
    assert len(str(caught.value)) < 1500
