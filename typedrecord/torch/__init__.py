"""Records for PyTorch's `DataLoader`."""

from typedrecord._extras import needs_extra

with needs_extra("torch", "typedrecord.torch"):
    from typedrecord.torch._dataset import RecordDataset
    from typedrecord.torch._tensors import collate

__all__ = ["RecordDataset", "collate"]
