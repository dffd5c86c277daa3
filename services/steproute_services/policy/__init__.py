"""Policies, budgets and rate limits."""
