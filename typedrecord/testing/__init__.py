"""Prove that a model round-trips, with hypothesis."""

from typedrecord._base.extras import needs_extra

with needs_extra("testing", "typedrecord.testing"):
    from typedrecord.testing._assertions import assert_equal, assert_roundtrip, check_roundtrip
    from typedrecord.testing._records import records

__all__ = ["assert_equal", "assert_roundtrip", "check_roundtrip", "records"]
