"""Rates, budgets and queues."""
