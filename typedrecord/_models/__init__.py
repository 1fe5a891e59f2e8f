"""Pydantic's side: from a model to its schema and bindings, and back."""
