"""Reading and writing records in Apache Beam pipelines."""

from typedrecord._extras import needs_extra

with needs_extra("beam", "typedrecord.beam"):
    from typedrecord.beam._reading import ReadRecords
    from typedrecord.beam._writing import WriteRecords

__all__ = ["ReadRecords", "WriteRecords"]
