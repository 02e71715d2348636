"""Holding a graph or a backend against the reference: gates, probes and findings."""
