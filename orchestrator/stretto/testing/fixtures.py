"""For pytest. In conftest.py: pytest_plugins = ["stretto.testing.fixtures"]"""

from collections.abc import Iterator

import pytest

from stretto.client.client import Client, ConfigSource
from stretto.storage.conversations import delete_conversation
from stretto.testing.model import ScriptedModel


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--stretto-inline", action="store_true", help="run Stretto's workers as threads of pytest"
    )


@pytest.fixture(scope="session")
def stretto_inline(pytestconfig: pytest.Config) -> bool:
    """Override this with True, so that `monkeypatch` and `breakpoint()` reach your functions."""
    return bool(pytestconfig.getoption("--stretto-inline", False))


@pytest.fixture(scope="session")
def stretto_config() -> ConfigSource:
    """Override this with a file's path, to test with another configuration than the project's."""
    return None


@pytest.fixture(scope="session")
def _stretto_server() -> Iterator[ScriptedModel]:
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
def _stretto_cluster(
    _stretto_server: ScriptedModel,
    stretto_config: ConfigSource,
    stretto_inline: bool,
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[Client]:
    config = _stretto_server.configure(tmp_path_factory.mktemp("stretto"), stretto_config)
    with Client.local(config, inline=stretto_inline) as client:
        yield client


@pytest.fixture
def stretto_model(_stretto_server: ScriptedModel) -> Iterator[ScriptedModel]:
    """The model behind every alias, with an empty script."""
    yield _stretto_server
    _stretto_server.reset()


@pytest.fixture
def stretto_client(_stretto_cluster: Client, stretto_model: ScriptedModel) -> Iterator[Client]:
    """A client of a local cluster that the tests share. A test's runs and conversations end with it."""
    client = _stretto_cluster
    earlier = len(client.runs())
    yield client
    runs = client.runs()
    for run in runs[: len(runs) - earlier]:
        run.cancel()
        run.cancel(force=True)  # if its clean-up waits, or is blocked
    for conversation in client._services.ledger.conversations.all_ids():
        delete_conversation(client._services, conversation)
