"""Timing our paths against the stock ones, in one run."""
