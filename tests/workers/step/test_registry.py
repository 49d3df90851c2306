import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from stretto.definitions.base import Tool
from stretto_workers.step import registry

SLOW_MODULE = """
import sys
from stretto_workers.step.registry import executes

test = sys.modules["the_test"]

@executes(test.Late)
def offer():
    return defined_later()

test.registered.set()
test.asked.wait(0.5)

def defined_later():
    return "whole"
"""

registered, asked = threading.Event(), threading.Event()


class Late(Tool, frozen=True):
    pass


def test_an_executor_is_not_used_while_another_thread_imports_its_module(tmp_path, monkeypatch):
    (tmp_path / "slow_executors.py").write_text(SLOW_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "the_test", sys.modules[__name__])
    monkeypatch.setitem(registry.on_demand, __name__, ["slow_executors"])
    monkeypatch.setattr(registry.functions, "modules", set())
    with ThreadPoolExecutor(1) as other:
        other.submit(registry.executor_of, Late)
        assert registered.wait(60)
        try:
            assert registry.executor_of(Late)() == "whole"
        finally:
            asked.set()
