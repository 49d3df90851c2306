"""Budgets, rate limits, tenants' shares and providers' batches."""
