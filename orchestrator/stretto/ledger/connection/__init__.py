"""Reaching Redis, and running scripts on it."""
