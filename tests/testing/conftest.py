import pytest
from hypothesis import settings


@pytest.fixture
def few_examples():
    """`check_roundtrip` goes by the active profile."""
    settings.register_profile("before", settings())
    settings.register_profile("few", settings(), max_examples=20)
    settings.load_profile("few")
    yield
    settings.load_profile("before")
