"""Errors, and the small pieces that every layer shares."""
