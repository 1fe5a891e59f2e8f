from typedrecord._storage.concurrent import RemoteFolders, Statuses

__all__ = ["RemoteFolders", "Statuses"]
