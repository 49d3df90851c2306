import pytest

from stretto.testing import ScriptedModel
from tests.support.flower import Flower


@pytest.fixture(scope="module")
def scripted():
    with ScriptedModel() as running:
        yield running


@pytest.fixture
def model(scripted):
    yield scripted
    scripted.reset()


@pytest.fixture(scope="module")
def flower(cluster):
    with Flower(cluster) as running:
        yield running


@pytest.fixture
def page(browser, flower):
    """A browser's tab, whose relative addresses are Flower's."""
    from tests.support.browser import watched_page

    with watched_page(browser, base_url=flower.url) as opened:
        yield opened
