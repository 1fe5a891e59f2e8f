"""A payload to the values of its features and back: Example and SequenceExample."""
