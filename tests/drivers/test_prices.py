"""What a call costs, by an alias's own prices and by the installed list."""

import subprocess
import sys

import pytest
from genai_prices import Usage, calc_price

from stretto.budgets import missing_price
from stretto.graph.catalogue import Alias
from stretto_drivers.model import Metered, ModelConfig
from stretto_drivers.prices import batch_discount, dearest, dollars, unpriceable, with_params

MILLION = 1_000_000
MIXED = Metered(4 * MILLION, MILLION, cached_tokens=2 * MILLION, cache_write_tokens=MILLION)


def test_each_kind_of_token_is_charged_at_its_own_price():
    config = ModelConfig(
        model="m", input_price=2, cached_input_price=0.2, cache_write_price=3, output_price=10
    )
    assert dollars(config, MIXED) == pytest.approx(2 + 0.4 + 3 + 10)


def test_an_unlisted_model_gets_no_discount_for_reads_and_pays_more_for_writes():
    config = ModelConfig(model="m", input_price=2, output_price=10)
    assert dollars(config, MIXED) == pytest.approx(2 + 4 + 2.5 + 10)


@pytest.mark.parametrize("size", [1000, 300_000], ids=["short", "long"])
@pytest.mark.parametrize(
    ("listed_as", "settings"),
    [
        ("openai", {"model": "gpt-6-sol"}),
        ("openai", {"model": "gpt-6-sol", "base_url": "http://127.0.0.1:4000/v1"}),
        ("anthropic", {"provider": "anthropic", "model": "claude-sonnet-5-5"}),
        ("aws", {"provider": "bedrock", "model": "us.anthropic.claude-opus-5-5"}),
    ],
)
def test_a_listed_model_costs_what_the_list_itself_works_out(listed_as, settings, size):
    config = ModelConfig(**settings)
    theirs = Usage(input_tokens=size, cache_read_tokens=500, cache_write_tokens=300, output_tokens=70)
    expected = calc_price(theirs, config.model, provider_id=listed_as).total_price
    used = Metered(size, 70, cached_tokens=500, cache_write_tokens=300)
    assert dollars(config, used) == pytest.approx(float(expected))
    assert missing_price("chat", Alias.of(config)) is None


def test_an_aliass_own_prices_win_and_keep_the_lists_proportions():
    assert dollars(ModelConfig(model="gpt-6-sol", input_price=0, output_price=0), MIXED) == 0
    config = ModelConfig(model="gpt-6-sol", input_price=100)
    assert dollars(config, Metered(1000, cached_tokens=1000)) == pytest.approx(0.01)
    assert dollars(ModelConfig(model="gpt-image-2", price_per_image=0.5), Metered(9, 4000, images=1)) == 0.5


@pytest.mark.parametrize(
    ("kind", "settings", "priced"),
    [
        ("chat", {"model": "deepseek-chat", "base_url": "https://api.deepseek.com/v1"}, True),
        ("chat", {"model": "deepseek-chat", "base_url": "http://127.0.0.1:11434/v1"}, False),
        ("chat", {"model": "gpt-99"}, False),
        ("chat", {"provider": "pydantic-ai", "model": "google:gemini-2.5-pro"}, True),
        ("chat", {"provider": "pydantic-ai", "model": "google-cloud:gemini-2.5-pro"}, True),
        ("chat", {"provider": "pydantic-ai", "model": "mistral:mistral-large-latest"}, True),
        ("chat", {"provider": "pydantic-ai", "model": "ollama:llama3"}, False),
        ("embedding", {"model": "text-embedding-3-small"}, True),
        ("transcription", {"model": "gpt-transcribe"}, True),
        ("speech", {"model": "gpt-realtime-2.1-mini"}, True),
        ("speech", {"model": "m", "input_price": 1, "output_price": 1}, False),  # it reports no tokens
    ],
)
def test_a_model_is_priced_only_where_its_cost_can_be_known(kind, settings, priced):
    assert (missing_price(kind, Alias.of(ModelConfig(**settings))) is None) is priced


def test_the_dearest_case_covers_any_mix():
    config = ModelConfig(model="m", input_price=2, output_price=10)
    assert dollars(config, dearest(config, Metered(MILLION))) == 2.5
    hour = ModelConfig(provider="anthropic", input_price=2, params={"cache_control": {"ttl": "1h"}})
    assert dollars(hour, dearest(hour, Metered(MILLION))) == 4


def test_a_batch_is_discounted_where_the_alias_or_its_provider_says_so():
    own = {"model": "m", "input_price": 2, "output_price": 0}
    elsewhere = own | {"base_url": "http://127.0.0.1:1/v1"}
    configs = [ModelConfig(**own), ModelConfig(**elsewhere), ModelConfig(**elsewhere, batch_discount=0.25)]
    assert [dollars(config, Metered(MILLION), batch=True) for config in configs] == [1, 2, 1.5]


def test_the_makers_own_address_keeps_the_discount_when_it_is_spelled_out():
    addresses = (
        "https://api.openai.com/v1",
        "https://eu.api.openai.com/v1",
        "https://api.openai.com.example/v1",
    )
    assert [batch_discount(ModelConfig(base_url=url)) for url in addresses] == [0.5, 0.5, 0]


CLAUDE = {"provider": "anthropic", "model": "claude-opus-5-5"}
NOVA = {"provider": "bedrock", "model": "us.amazon.nova-pro-v1:0"}
GPT = {"model": "gpt-5.6"}


@pytest.mark.parametrize("own", [{}, {"input_price": 3, "output_price": 7}], ids=["listed", "own prices"])
@pytest.mark.parametrize(
    ("settings", "params", "used", "times"),
    [
        (CLAUDE, {"speed": "fast"}, Metered(1000, 100), 2),
        (CLAUDE, {"inference_geo": "us"}, Metered(1000, 100), 1.1),
        (GPT, {"prompt_cache_options": {"ttl": "12h"}}, Metered(1000, cache_write_tokens=1000), 2),
        (GPT, {"service_tier": "priority"}, Metered(1000, 100), 2),
        (NOVA, {"serviceTier": {"type": "priority"}}, Metered(1000, 100), 1.75),
    ],
)
def test_a_param_that_changes_the_price_is_counted(settings, own, params, used, times):
    config = ModelConfig(**settings, **own)
    assert dollars(with_params(config, params), used) == pytest.approx(times * dollars(config, used))
    assert unpriceable(config, params) is None


def test_the_tier_that_a_reply_names_wins_over_the_one_asked_for():
    plain, flex = ModelConfig(**GPT), ModelConfig(**GPT, params={"service_tier": "flex"})
    usual = dollars(plain, Metered(1000, 100))
    assert dollars(plain, Metered(1000, 100, terms=(("service_tier", "priority"),))) == pytest.approx(
        2 * usual
    )
    assert dollars(flex, Metered(1000, 100, terms=(("service_tier", "default"),))) == pytest.approx(usual)


def test_a_param_of_unknown_cost_is_named_unless_the_aliass_own_prices_cover_it():
    params = {"service_tier": "gold"}
    assert unpriceable(ModelConfig(**GPT), params) == 'service_tier = "gold"'
    assert unpriceable(ModelConfig(**CLAUDE), {"tools": [{"type": "web_search"}]}) == "tools"
    assert unpriceable(ModelConfig(model="m", input_price=1, output_price=1), params)
    assert unpriceable(ModelConfig(**GPT), {"prompt_cache_options": {"ttl": "12h"}}, batch=True)
    assert unpriceable(ModelConfig(model="m", input_price=1, output_price=1, params=params), {}) is None


def test_a_model_on_this_host_never_loads_the_list():
    program = (
        "import sys; from stretto_drivers import model, prices\n"
        "prices.prices_of(model.ModelConfig(model='m', base_url='http://127.0.0.1:1/v1'))\n"
        "sys.exit('genai_prices' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
