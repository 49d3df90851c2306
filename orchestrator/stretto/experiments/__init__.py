"""Trying a change before it ships: forks, evaluations, backtests and scores."""
