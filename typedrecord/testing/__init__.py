"""Test with hypothesis that a model round-trips, and that a new one reads what an old one wrote."""

from typedrecord._extras import needs_extra

with needs_extra("testing", "typedrecord.testing"):
    from typedrecord.testing._assertions import (
        assert_equal,
        assert_roundtrip,
        check_evolution,
        check_roundtrip,
        records,
    )

__all__ = ["assert_equal", "assert_roundtrip", "check_evolution", "check_roundtrip", "records"]
