"""What the tests of the manual and of completion share."""

import pytest


@pytest.fixture
def commands(box):
    """Each command's summary, as `profctl --help` lists them."""
    listing = box.profctl("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return {line.split()[0]: " ".join(line.split()[1:]) for line in listing.splitlines()}
