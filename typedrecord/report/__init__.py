"""One page that shows what is in a dataset. It needs the `report` extra."""

from typedrecord._extras import needs_extra

with needs_extra("report", "typedrecord.report"):
    from typedrecord.report._report import Report, describe

__all__ = ["Report", "describe"]
