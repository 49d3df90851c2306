from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stretto import LimitExceeded, StrettoError
from stretto_workers.tools.calculator import calculate
from stretto_workers.tools.dates import between, shift, zone_of

LISBON = zone_of("Europe/Lisbon")


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (" 2 + 3 *\n4", 14),
        ("2^10 + 1", 1025),
        ("0.1 + 0.2", 0.3),
        ("-7 // 2 % 3", 2),
        ("2 ** -2", 0.25),
        ("math.sqrt(16) + max(1, 2)", 6),
        ("round(pi, 2)", 3.14),
        ("6 \N{MULTIPLICATION SIGN} 7 ÷ 2", 21),
        ("factorial(25)", "15511210043330985984000000"),
        ("(-1) ** 10 ** 300", 1),
    ],
)
def test_the_calculator_gives(expression, value):
    assert calculate(expression) == value and type(calculate(expression)) is type(value)


@pytest.mark.parametrize(
    "expression",
    [
        "9**9**9",
        "pow(10, 10**12)",
        "10**999 * 10**999",
        "factorial(10**9)",
        "round(1, -10**12)",
        "1e999",
        "1+" * 2000,
    ],
)
def test_the_calculator_refuses_what_is_too_large_without_working_it_out(expression):
    with pytest.raises(LimitExceeded):
        calculate(expression)


@pytest.mark.parametrize(
    "expression",
    [
        "",
        "len('a')",
        "'a' * 3",
        "(1).real",
        "[1]",
        "x",
        "1,000 + 1",
        "True",
        "1/0",
        "sqrt(-1)",
        "(-8) ** 0.5",
        "1 << 9",
    ],
)
def test_the_calculator_refuses_what_is_not_arithmetic_or_has_no_value(expression):
    with pytest.raises(StrettoError, match="expression"):
        calculate(expression)


@given(
    st.lists(st.sampled_from([*"0129.+-*/%^(),e ", "**", "round(", "factorial(", "log(", "\0"])).map("".join)
)
def test_the_calculator_gives_a_value_or_an_error_of_ours(expression):
    try:
        assert isinstance(calculate(expression), int | float | str)
    except StrettoError as error:
        assert str(error)


def test_when_the_clocks_change_a_day_keeps_the_time_and_hours_elapse():
    def shifted(**amounts):
        return shift("2031-03-29T12:00", LISBON, LISBON, amounts)["datetime"]

    assert shifted(days=1) == "2031-03-30T12:00:00+01:00"
    assert shifted(hours=24) == "2031-03-30T13:00:00+01:00"
    gap = between("2031-03-29T12:00", "2031-03-30T12:00", LISBON)
    assert (gap["total_days"], gap["total_seconds"]) == (1, 23 * 3600)


def test_a_time_moves_to_another_zone_and_a_difference_has_calendar_parts():
    moved = shift("2031-07-01T23:30Z", UTC, LISBON, {})
    assert moved == {"datetime": "2031-07-02T00:30:00+01:00", "weekday": "Wednesday"}
    parts = between("1990-02-10", "2031-04-12", UTC)["calendar"]
    assert (parts["years"], parts["months"], parts["days"]) == (41, 2, 2)


def test_a_date_or_zone_that_is_unclear_is_refused_with_the_fix():
    with pytest.raises(StrettoError, match="ISO 8601"):
        between("01/02/2031", "2031-03-01", UTC)
    with pytest.raises(StrettoError, match='Did you mean "Europe/Lisbon"'):
        zone_of("Europe/Lisboa")
    with pytest.raises(StrettoError, match="9999"):
        shift("2031-01-01", UTC, UTC, {"years": 10**9})
