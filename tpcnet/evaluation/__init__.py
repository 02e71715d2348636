"""Scoring enhanced photos."""
