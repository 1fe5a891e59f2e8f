"""Files behind URLs. Only `url` and `web` need fsspec."""
