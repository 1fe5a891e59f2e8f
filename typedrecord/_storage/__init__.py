"""Bytes only: local files, remote stores and file objects."""
