from typedrecord._storage.locations import FileChangedError, FileShrankError, Status, file_changed

__all__ = ["FileChangedError", "FileShrankError", "Status", "file_changed"]
