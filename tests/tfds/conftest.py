import os

import pytest

from tests.tfds import builders


@pytest.fixture(scope="session")
def real_tfds(tf):
    """The real package, kept from looking anything up in Google's cloud."""
    os.environ["NO_GCE_CHECK"] = "true"
    package = pytest.importorskip("tensorflow_datasets")
    package.core.utils.gcs_utils._is_gcs_disabled = True
    package.disable_progress_bar()
    return package


@pytest.fixture(scope="session")
def built(real_tfds, tmp_path_factory):
    """A builder that TFDS has prepared, with a feature of every type. No test changes it."""
    return builders.every_feature(real_tfds, tmp_path_factory.mktemp("tfds"))


@pytest.fixture(scope="session")
def bridge(corpus):
    folder = corpus.parent / "corpus-tfds" / "bridge_dataset" / "1.0.0"
    if not folder.is_dir():
        pytest.skip("corpus-tfds is not beside TYPEDRECORD_CORPUS")
    return folder
