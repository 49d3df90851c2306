"""Prometheus metrics. They come from the ledger, so they cover the fleet and outlast this process."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from stretto.errors import ClusterError
from stretto.services import Services
from stretto_workers.flower.pools import read_pools

_BOUNDS = ("0.01", "0.1", "1", "10", "60", "600", "+Inf")  # as the ledger's events.lua counts them
_GAUGES = {
    "backlog": ("stretto_backlog_steps", "Steps that are ready and wait for a worker."),
    "oldest_wait": ("stretto_oldest_wait_seconds", "How long the oldest ready step has waited."),
    "lapsed": ("stretto_lapsed_leases", "Steps whose worker died or froze, and that none has taken back."),
    "workers": ("stretto_workers", "Live workers that serve the pool."),
    "slots": ("stretto_slots", "Slots of the live workers that serve the pool."),
}
# By the first word of a field of the counters. The rest of the field holds the labels' values.
_COUNTERS = {
    "steps": ("stretto_steps", "Steps that have ended.", ["pool", "state"]),
    "retries": ("stretto_retries", "Attempts that failed and were tried again.", []),
    "recoveries": ("stretto_recoveries", "Steps taken back from a worker that died or froze.", []),
    "resends": ("stretto_resends", "Steps sent again because their message was lost.", []),
    "on_end_failures": ("stretto_on_end_failures", "Calls of an `on_end` that failed for good.", []),
    "calls": ("stretto_model_calls", "Calls to a model.", ["model"]),
    "throttled": ("stretto_throttled", "Calls that a provider refused for their rate.", ["model"]),
    "input_tokens": ("stretto_input_tokens", "Tokens sent to a model.", ["model"]),
    "output_tokens": ("stretto_output_tokens", "Tokens that a model gave back.", ["model"]),
    "dollars": ("stretto_cost_dollars", "Cost at the configured prices.", ["model"]),
}


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def exposition(services: Services) -> bytes:
    try:
        families = list(_families(services))
    except ClusterError:
        families = []
    up = GaugeMetricFamily("stretto_ledger_up", "Whether Redis answered.", float(bool(families)))
    return generate_latest(_Collected([up, *families]))


def _families(services: Services) -> Iterator[Metric]:
    pools = read_pools(services)
    for field, (name, meaning) in _GAUGES.items():
        gauge = GaugeMetricFamily(name, meaning, labels=["pool"])
        for pool in pools:
            gauge.add_metric([pool.name], getattr(pool, field))
        yield gauge
    yield _paused(services)
    counts = services.ledger.accounts.counters()
    for word, (name, meaning, labels) in _COUNTERS.items():
        counter = CounterMetricFamily(name, meaning, labels=labels)
        if not labels:
            counter.add_metric([], counts.get(word, 0))
        for field, value in counts.items():
            if field.startswith(f"{word}:"):
                counter.add_metric(field.split(":", len(labels))[1:], value)
        yield counter
    yield _step_time([pool.name for pool in pools], counts)


def _paused(services: Services) -> Metric:
    gauge = GaugeMetricFamily("stretto_model_paused", "Whether an alias is paused.", labels=["model"])
    paused = {pause.alias for pause in services.ledger.accounts.pauses()}
    for alias in sorted({*services.config.models, *paused}):
        gauge.add_metric([alias], alias in paused)
    return gauge


def _step_time(pools: list[str], counts: Mapping[str, float]) -> Metric:
    histogram = HistogramMetricFamily(
        "stretto_step_seconds", "From the start of a step's last attempt to its end.", labels=["pool"]
    )
    for pool in pools:
        totals = itertools.accumulate(counts.get(f"step_bucket:{pool}:{bound}", 0) for bound in _BOUNDS)
        buckets = list(zip(_BOUNDS, totals, strict=True))
        histogram.add_metric([pool], buckets, counts.get(f"step_seconds:{pool}", 0))
    return histogram
