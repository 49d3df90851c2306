"""The client for OpenAI, Azure OpenAI and every server that speaks their protocol."""

import os
from collections.abc import Callable
from typing import Any

import httpx2
import openai

from stretto_drivers.abort import Abort
from stretto_drivers.clients.failures import read_key
from stretto_drivers.clients.http import HttpClient, Shape, host_of
from stretto_drivers.clients.tokens import token_provider
from stretto_drivers.errors import ConfigError
from stretto_drivers.model import ModelConfig


class OpenAIClient(HttpClient[openai.OpenAI]):
    def __init__(self, config: ModelConfig, key: str | Callable[[], str] | None = None) -> None:
        azure = config.provider == "azure" or config.api_version is not None
        host = host_of(config.base_url)
        # OPENAI_API_KEY goes to another host only when api_key_env names it.
        self.official = azure or host is None or f".{host}".endswith(".api.openai.com")
        usual = "AZURE_OPENAI_API_KEY" if azure else "OPENAI_API_KEY" if self.official else None
        if "token_provider" in config.options:
            key = token_provider(config.options["token_provider"])
        elif key is None:
            variable = config.api_key_env or usual
            key = read_key(variable) if variable else ""
        self._key_header = azure and not callable(key)
        if not azure:
            super().__init__(config, openai, openai.OpenAI, key, base_url=config.base_url)
        elif config.api_version in (None, "v1"):
            super().__init__(config, openai, openai.OpenAI, key, base_url=f"{_azure_root(config)}/v1")
        else:
            root = _azure_root(config)
            build = _azure_with_tokens if callable(key) else openai.AzureOpenAI
            super().__init__(config, openai, build, key, base_url=root, api_version=config.api_version)

    def authorization(self, key: str) -> dict[str, str]:
        """The header for a connection that the SDK does not make."""
        return {"api-key": key} if self._key_header else {"Authorization": f"Bearer {key or 'none'}"}

    def call_options(self) -> Any:
        # Only a call can leave these headers out. The SDK would make a deep copy of each other option's default.
        headers = {"X-Stainless-Retry-Count": openai.omit, "X-Stainless-Read-Timeout": openai.omit}
        return {"headers": headers, "params": {}, "max_retries": 0, "timeout": self._timeout}

    # These two skip the SDK's typed methods, which let a reply of the wrong shape through unchecked.

    def post(self, path: str, body: dict[str, Any], shape: type[Shape], abort: Abort) -> Shape:
        with self.call(abort) as sdk:
            return self.whole(
                sdk.post(path, body=body, options=self.call_options(), cast_to=httpx2.Response), shape
            )

    def upload(
        self, path: str, body: dict[str, Any], files: list[Any], shape: type[Shape], abort: Abort
    ) -> Shape:
        """`files` are pairs of a field and its (file name, bytes, MIME type)."""
        form = {"Content-Type": "multipart/form-data"}
        with self.call(abort) as sdk:
            sent = sdk.post(path, body=body, files=files, options={"headers": form}, cast_to=httpx2.Response)
            return self.whole(sent, shape)


def _azure_with_tokens(api_key: Callable[[], str], **arguments: Any) -> openai.OpenAI:
    return openai.AzureOpenAI(azure_ad_token_provider=api_key, **arguments)


def _azure_root(config: ModelConfig) -> str:
    endpoint = config.base_url or os.environ.get("AZURE_OPENAI_ENDPOINT")
    if not endpoint:
        raise ConfigError('an Azure alias needs base_url = "https://<resource>.openai.azure.com".')
    return endpoint.rstrip("/").removesuffix("/v1").removesuffix("/openai") + "/openai"
