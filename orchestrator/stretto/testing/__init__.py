"""Test your own workflows offline, on the real engine."""

from stretto.testing.endpoints import Reply
from stretto.testing.model import ScriptedModel, call
from stretto.testing.replays import replay
from stretto.testing.server import Raw, Request

__all__ = ["Raw", "Reply", "Request", "ScriptedModel", "call", "replay"]
