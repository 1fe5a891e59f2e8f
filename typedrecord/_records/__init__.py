"""One record to one payload, and back."""
