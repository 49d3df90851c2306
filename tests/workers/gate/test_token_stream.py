"""How often a reply is written, as its stride grows."""

import pytest

from stretto_workers.gate.streaming import TokenStream


@pytest.mark.parametrize("stride", [1, 4, 16])
def test_a_reply_is_written_once_in_a_stride_if_it_has_text(stride):
    reply = TokenStream(None, 1)
    reply.stride = stride
    assert not reply.is_due(stride)
    reply("text")
    assert [tick for tick in range(1, 33) if reply.is_due(tick)] == list(range(stride, 33, stride))
