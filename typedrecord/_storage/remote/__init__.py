"""Files behind URLs. `base`, `downloads`, `uploads` and `errors` need no fsspec."""
