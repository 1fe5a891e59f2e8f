"""What release 1 wrote for 200 seeded models, and what it made of those payloads once damaged.

The damage is each feature in turn, and then all of them, left out, blank or empty.
"""

import gzip
import json
from pathlib import Path

import pytest

import typedrecord as tr
from tests.payloads import features_of, ints, payload_of
from tests.pinned import drawn_from
from typedrecord.testing import assert_equal

STORED = Path(__file__).with_name("golden") / "generated-v1/records.jsonl.gz"
ENTRIES = [json.loads(line) for line in gzip.decompress(STORED.read_bytes()).splitlines()]
# By seed, a defaulted field in a list. Its empty feature was refused, and now counts as missing.
NOW_MISSING = {118: "f0/f0", 120: "f1/f1"}


@pytest.mark.parametrize("share", range(4))
def test_stored_payloads_read_by_their_model_and_by_their_stored_schema(share):
    for entry in ENTRIES[share::4]:
        model, records = drawn_from(entry["seed"])
        schema = tr.Schema.from_json(json.dumps(entry["schema"]))
        assert not tr.schema_of(model).problems_reading(schema)
        by_model, by_schema = tr.codec_for(model), tr.codec_for(schema)
        for record, payload in zip(records, map(bytes.fromhex, entry["payloads"]), strict=True):
            assert_equal(by_model.unpack(payload), record)
            assert_equal(by_model.unpack(by_schema.pack(by_schema.unpack(payload))), record)


@pytest.mark.parametrize("share", range(4))
def test_damaged_payloads_mean_the_same_or_fail_at_the_same_field(share):
    for entry in ENTRIES[share::4]:
        codec = tr.codec_for(drawn_from(entry["seed"])[0])
        for case in entry["damaged"]:
            payload = bytes.fromhex(case["payload"])
            if "reads_as" in case:
                assert_equal(codec.unpack(payload), codec.unpack(bytes.fromhex(case["reads_as"])))
                continue
            features, key = features_of(payload), NOW_MISSING.get(entry["seed"], "")
            if case["field"] == key.replace("/", ".") and features.pop(key, None) == ints():
                assert_equal(codec.unpack(payload), codec.unpack(payload_of(features)))
                continue
            with pytest.raises(getattr(tr, case["error"])) as caught:
                codec.unpack(payload)
            assert caught.value.field == case["field"]
