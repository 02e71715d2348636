"""Whole jobs, which join the making of graphs with the runtimes that check them."""
