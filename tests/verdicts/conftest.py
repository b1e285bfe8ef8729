import os
from pathlib import Path

import pytest
from sessions import Session


@pytest.fixture
def session(box):
    return Session(box)


@pytest.fixture
def traces():
    if not os.environ.get("PROFD_TEST_TRACES"):
        pytest.skip("PROFD_TEST_TRACES does not name the folder of real traces")
    return Path(os.environ["PROFD_TEST_TRACES"])
