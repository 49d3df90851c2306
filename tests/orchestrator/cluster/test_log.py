import pytest

from stretto.config import redact


@pytest.mark.parametrize(
    "text",
    [
        "http://example.test:8080/a?mail=bob@example.test",
        "https://example.test?to=a:b@example.test",
        "http://[::1]:8080/@bob",
        '{"site":"http://example.test:80","mail":"bob@example.test"}',
    ],
)
def test_an_address_with_no_password_stays_whole(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("redis://:12/3@4?5@host:6379/0", "redis://:***@host:6379/0"),
        ("https://ada:1234@example.test/", "https://ada:***@example.test/"),
        ("https://ada:pa/ss@example.test/", "https://ada:***@example.test/"),
        ("http://a.test:80/?next=redis://ada:pw@host", "http://a.test:80/?next=redis://ada:***@host"),
    ],
)
def test_a_password_is_hidden_whatever_it_holds(text, shown):
    assert redact(text) == shown
