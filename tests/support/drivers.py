"""Each provider's driver, pointed at the loopback provider."""

import os
import uuid
from pathlib import Path

import pytest

from stretto_drivers.abort import Abort
from stretto_drivers.chat.base import ChatRequest, Message
from stretto_drivers.model import ModelConfig
from stretto_drivers.registry import open_driver
from tests.support.dialects import ENDPOINTS
from tests.support.provider import Provider

KEY = "sk-a-key-that-must-not-show"

# The settings of each dialect, and what its base URL ends in.
DIALECTS = {
    "openai": ({}, "/v1"),
    "responses": ({"api": "responses"}, "/v1"),
    "azure": ({"provider": "azure", "api_version": "2024-10-21"}, ""),
    "anthropic": ({"provider": "anthropic"}, ""),
    "bedrock": ({"provider": "bedrock", "region": "us-east-1", "model": "us.anthropic.m-v1:0"}, ""),
    "gemini": ({"provider": "pydantic-ai", "model": "google:gemini-3-flash"}, ""),
    "titan": ({"provider": "bedrock", "region": "us-east-1", "model": "amazon.titan-embed"}, ""),
    "cohere": ({"provider": "bedrock", "region": "us-east-1", "model": "cohere.embed"}, ""),
}


class Rig:
    """A driver with a model name of its own, and the provider's side of its calls."""

    def __init__(self, provider, dialect, kind="chat", **settings):
        usual, suffix = DIALECTS[dialect]
        settings = {"base_url": provider.origin + suffix, "api_key_env": "TEST_KEY"} | usual | settings
        self.model = f"{settings.pop('model', 'm')}-{uuid.uuid4().hex[:8]}"
        self.dialect = dialect
        self.provider = provider
        self.driver = open_driver(kind, ModelConfig(model=self.model, **settings), Path())
        self.model = self.model.removeprefix("google:")

    def script(self, answer):
        self.provider.on(self.model, answer if callable(answer) else lambda request: answer)

    def ask(self, *turns, on_text=None, abort=None, **fields):
        messages = tuple(Message("user", turn) if isinstance(turn, str) else turn for turn in turns or ["hi"])
        return self.driver.complete(ChatRequest(messages, **fields), abort or Abort(), on_text)

    @property
    def requests(self):
        return self.provider.to(self.model)

    @property
    def sent(self):
        return self.requests[-1].json


def serving():
    """For a module's fixture: the provider, with made-up credentials in place of any real ones."""
    with pytest.MonkeyPatch.context() as patch, Provider(ENDPOINTS) as provider:
        for name in [
            name
            for name in os.environ
            if name.startswith(("AWS_", "AZURE_", "ANTHROPIC_", "GOOGLE_", "GEMINI_"))
        ]:
            patch.delenv(name)
        for name in ("TEST_KEY", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, KEY)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield provider
