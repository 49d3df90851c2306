import pytest

from stretto import Config
from stretto.cluster.log import scrubber
from stretto.config import load_config
from stretto.ledger.connection.url import RedisUrl, parse_redis_url
from stretto_drivers.errors import ConfigError


def test_a_url_gives_the_sentinels_the_name_and_the_primarys_options():
    url = (
        "sentinels://app:p%40ss@one,[::1]:5000/my%20primary/3?sentinel_password=their%26own&ssl_ca_certs=/ca"
    )
    assert parse_redis_url(url) == RedisUrl(
        "sentinel",
        "rediss://app:p%40ss@one/3?ssl_ca_certs=/ca",
        "stretto",
        (("one", 26379), ("::1", 5000)),
        "my primary",
        None,
        "their&own",
    )
    assert parse_redis_url("sentinel://one:1/name").plain == "redis://one:1/0"
    assert scrubber(Config(redis_url=url))("p%40ss their&own") == "*** ***"
    assert "their" not in repr(Config(redis_url=url))


def test_a_url_gives_a_clusters_nodes_and_its_hash_tag():
    url = parse_redis_url("clusters://:secret@one,two:7000?hash_tag=team-a")
    assert url == RedisUrl("cluster", "rediss://:secret@one/0", "team-a", (("one", 6379), ("two", 7000)))
    for wrong, says in (
        ("cluster://one/3", "host1:6379,host2:6379"),
        ("redis://one?hash_tag=a}b", "letters"),
    ):
        with pytest.raises(ConfigError, match=says):
            parse_redis_url(wrong)


@pytest.mark.parametrize(
    "rest", ["one", "one/0/1/2", "one,/name/0", "one:x/name/0", "one/name/x", ":se/cret@one/n/0"]
)
def test_a_malformed_url_is_refused_with_the_form(rest):
    with pytest.raises(ConfigError, match="host1:26379,host2:26379/primary-name/0") as caught:
        load_config(Config(redis_url=f"sentinel://{rest}"))
    assert "cret" not in str(caught.value)
