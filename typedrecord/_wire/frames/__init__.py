"""A stream of bytes to payloads and back: frames, their checksums, and compression."""
