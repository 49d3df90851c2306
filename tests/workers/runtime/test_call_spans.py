"""A model call's span, by OpenTelemetry's names."""

from stretto.client.events import Event
from stretto_workers.runtime.call_spans import calls_in


def test_a_provider_and_its_cache_have_the_conventions_names():
    data = {"kind": "chat", "provider": "bedrock", "name": "m", "model": "default", "seconds": 1}
    [span] = calls_in([Event("model_call", "ask", 2, data | {"cached_tokens": 3, "cache_write_tokens": 4})])
    assert span.attributes["gen_ai.provider.name"] == "aws.bedrock"
    assert span.attributes["gen_ai.usage.cache_read.input_tokens"] == 3
    assert span.attributes["gen_ai.usage.cache_write.input_tokens"] == 4
