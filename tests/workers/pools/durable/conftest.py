import uuid

import pytest

from tests.support.effects import Effects


@pytest.fixture
def effects(tmp_path):
    return Effects(str(tmp_path / uuid.uuid4().hex))
