"""Which aliases may have a call: private data goes only to trusted ones, and a fallback takes what fails."""

from typing import Any

from msgspec.structs import replace

from stretto.errors import PrivacyError
from stretto.graph.privacy import untrusted
from stretto_drivers.errors import ProviderUnavailable
from stretto_workers.gate.calls import Call, Send


def trusted(send: Send, call: Call) -> Any:
    if not _may_have(call, call.alias):
        raise PrivacyError(untrusted(call.alias))
    return send(call)


def falling_back(send: Send, call: Call) -> Any:
    for fallback in _fallbacks(call):
        try:
            return send(replace(call, elsewhere=True))
        except ProviderUnavailable as error:
            call.step.log.warning("trying the fallback", model=call.alias, kind=type(error).__name__)
        call = replace(call, alias=fallback)
    return send(call)


def _may_have(call: Call, alias: str) -> bool:
    return call.step.models.config(alias).trusted or not call.step.private


def _fallbacks(call: Call) -> list[str]:
    # Another model's vectors would spoil an index, and a thread is kept by one provider.
    if call.kind == "embedding" or (call.request and call.request.thread):
        return []
    models, chain = call.step.models, [call.alias]
    while (fallback := models.config(chain[-1]).fallback) and fallback not in chain:
        chain.append(fallback)
    allowed = [alias for alias in chain[1:] if _may_have(call, alias)]
    if call.request and call.request.tools:
        return [alias for alias in allowed if models.driver("chat", alias).native_tools]
    return allowed
