"""Runs and their steps: every move, and every read."""
