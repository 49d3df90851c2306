import math
import random

import pytest

from stretto.experiments.statistics import estimate, looks

NOISES = {
    "coin": lambda chance: chance.random() < 0.5,
    "rarely wrong": lambda chance: chance.random() < 0.97,
    "skewed": lambda chance: chance.expovariate(1) ** 2,
}


def stopping_early(differences):
    total = len(differences)
    for seen in looks(total):
        if (found := estimate(differences[:seen], total, early=seen < total)).sign:
            break
    return found


@pytest.mark.parametrize("cases", [6, 30, 200])
@pytest.mark.parametrize("noise", NOISES)
def test_a_version_is_rarely_told_from_itself(noise, cases):
    chance, score, trials = random.Random(cases), NOISES[noise], 200
    found = [stopping_early([score(chance) - score(chance) for _ in range(cases)]) for _ in range(trials)]
    assert sum(each.sign != 0 for each in found) <= 0.05 * trials + 2 * math.sqrt(0.05 * 0.95 * trials)


def test_the_interval_holds_a_real_difference_and_finds_its_sign():
    chance = random.Random(1)
    pairs = [[(chance.random() < 0.6) - (chance.random() < 0.8) for _ in range(300)] for _ in range(200)]
    found = [stopping_early(each) for each in pairs]
    assert sum(each.low <= -0.2 <= each.high for each in found) >= 186
    assert sum(each.sign == -1 for each in found) >= 195


def test_a_few_equal_differences_decide_nothing():
    assert [estimate([1] * cases, cases).sign for cases in (0, 1, 5, 6)] == [0, 0, 0, 1]
    assert estimate([0] * 50, 50).high > 0
