"""How often a reply is read and written, as its stride grows."""

import pytest

from stretto_drivers.clients.pace import LIVE, UNREAD
from stretto_workers.gate.streaming import TokenStream


@pytest.mark.parametrize(("stride", "patience"), [(1, LIVE), (4, LIVE), (8, UNREAD), (16, UNREAD)])
def test_a_reply_that_is_hardly_read_still_looks_for_a_listener(stride, patience):
    reply = TokenStream(None, 1)
    reply.stride = stride
    assert reply.patience == patience
    assert reply.is_due(stride) == (patience == UNREAD)
    reply("text")
    assert [tick for tick in range(1, 33) if reply.is_due(tick)] == list(range(stride, 33, stride))
