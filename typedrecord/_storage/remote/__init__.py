"""Files behind URLs. Only `url`, `s3`, `web` and `parsing` need fsspec."""
