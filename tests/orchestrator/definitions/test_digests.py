"""Which edits change a function's digest."""

import sys

import pytest

from stretto.definitions.digests import code_digest

HELPERS = """
limit = {n}
def tax(amount): return amount * {n}
class Base:
    def rate(self): return {n}
"""
JOB = """
import dataclasses, decimal, functools, re
import shop_helpers
from shop_helpers import Base, tax

rates = {{"EUR": {n}}}
table = [*range(500), {n}]
fee = decimal.Decimal({n})
pattern = re.compile("a{n}")
doubled = functools.partial(pow, {n})
calls, cache, count = [], {{}}, 0

@dataclasses.dataclass
class Settings:
    size: int

class Till(Base): ...

settings, till = Settings({n}), Till()

def by_module(): return shop_helpers.tax(1)
def by_modules_constant(): return shop_helpers.limit
def by_name(): return tax(1)
def by_dict(): return rates["EUR"]
def by_table(): return table[-1]
def by_decimal(): return fee
def by_pattern(): return pattern
def by_partial(): return doubled(2)
def by_settings(): return settings.size
def by_base_class(): return till.rate()
def by_late_import():
    import shop_late
    return shop_late.tax(1)

def steady(key):
    global count
    count += 1
    calls.append(key)
    cache[key] = re.escape(key)
"""


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = {"shop_helpers": HELPERS, "shop_late": HELPERS, "shop_job": JOB}

    def load(n):
        for name, source in names.items():
            (tmp_path / f"{name}.py").write_text(source.format(n=n))
            sys.modules.pop(name, None)
        return __import__("shop_job")

    yield load
    for name in names:
        sys.modules.pop(name, None)


def digests(module):
    return {name: code_digest(each) for name, each in vars(module).items() if name.startswith("by_")}


def test_any_change_to_own_code_that_a_function_reaches_counts(deploy):
    first, again, edited = digests(deploy(2)), digests(deploy(2)), digests(deploy(3))
    assert first == again
    assert [name for name in first if first[name] == edited[name]] == []


def test_what_functions_change_as_they_run_does_not_count(deploy):
    job = deploy(2)
    before = code_digest(job.steady)
    job = deploy(3)
    job.steady("a")
    assert code_digest(job.steady) == before
