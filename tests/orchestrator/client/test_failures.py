import pytest

from stretto.client.failures import group_failures
from stretto.client.records import TaskRecord


def counts(*messages):
    failures = (TaskRecord(f"all/{n}/read", "failed", "code", error=text) for n, text in enumerate(messages))
    return [cause.steps for cause in group_failures(failures)]


@pytest.mark.parametrize(
    ("pattern", "one", "other"),
    [
        ("KeyError: '{}'", "email", "country"),
        ("AttributeError: 'Row' object has no attribute '{}'", "town", "zip"),
        ("RuntimeError: HTTP {} from the shop", 404, 503),
        ("HTTPStatusError: Client error '{} No' for url 'http://shop/7'", 404, 410),
        ("the request failed with status {}", 404, 503),
    ],
)
def test_a_missing_name_or_a_status_tells_causes_apart(pattern, one, other):
    assert counts(pattern.format(one), pattern.format(other), pattern.format(one)) == [2, 1]


def test_what_belongs_to_the_item_does_not():
    assert counts(*(f"ValueError: row {100 + n} has the price 'x{n}'" for n in range(3))) == [3]
    assert counts(*(f"HTTP 404 for 'http://shop/{n}'" for n in range(3))) == [3]
    assert counts(*(f"KeyError: 'customer-{n}'" for n in range(30))) == [30]
