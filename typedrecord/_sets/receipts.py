"""These names are in `publishing`."""

from typedrecord._sets.publishing import PartLabel, begin_part, commit_receipts, leave_receipt

__all__ = ["PartLabel", "begin_part", "commit_receipts", "leave_receipt"]
