"""Bytes to frames and features, and back. Nothing here knows of models or files."""
