import asyncio

import pytest

from stretto_drivers.abort import Abort
from stretto_drivers.clients import loop


def test_a_call_from_a_callback_is_refused_and_the_loop_goes_on():
    async def nested():
        loop.run(lambda: asyncio.sleep(0), Abort())

    with pytest.raises(RuntimeError, match="another thread"):
        loop.run(nested, Abort())
    assert loop.run(lambda: asyncio.sleep(0, "answer"), Abort()) == "answer"
