"""Waiting for a place: locks, conversations and the cache."""
