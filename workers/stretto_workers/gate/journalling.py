"""A call that an earlier execution made is not made again. Its reply was stored in one move with its bill."""

from typing import Any

import msgspec
from msgspec.structs import replace

from stretto_drivers.chat.base import ChatReply
from stretto_workers.gate.calls import Call, Send
from stretto_workers.gate.transcribing import replayed


def journalled(send: Send, call: Call) -> Any:
    entry = call.key and call.step.journal.get(call.key)
    if not entry:
        return send(call)
    found = call.step.take(entry)
    if isinstance(found, int):  # it had outgrown its limit so many times
        return send(replace(call, outgrown=found))
    reply = msgspec.convert(found, call.reply)
    if call.request:
        replayed(call.step, call.request, reply)
    return reply


def entry_for(reply: Any) -> Any:
    """A struct is dearer to store, but only so does a driver's `carry` keep its types."""
    plain = isinstance(reply, ChatReply) and not reply.message.carry
    return msgspec.to_builtins(reply, builtin_types=(bytes,)) if plain else reply
