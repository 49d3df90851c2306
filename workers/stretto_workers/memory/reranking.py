"""Ordering hits again, by a model that reads the query beside each."""

from typing import Any

from stretto_drivers.embedding.base import Scored
from stretto_drivers.model import Metered
from stretto_workers.step.journal import fingerprint
from stretto_workers.step.step import Step

CANDIDATES_PER_PLACE = 4  # what a reranker is shown, for each chunk that is kept


def reranked(step: Step, alias: str, query: str, hits: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if not (texts := [hit["text"] for hit in hits]):
        return []
    scores = step.models.call(
        "rerank",
        alias,
        lambda driver: driver.rerank(query, texts, step.abort),
        worst=Metered(input_tokens=sum(len((query + text).encode()) for text in texts)),
        key=fingerprint(query, texts),
        reply=Scored,
    ).scores
    scored = [hit | {"score": score} for hit, score in zip(hits, scores, strict=True)]
    return sorted(scored, key=lambda hit: -hit["score"])
