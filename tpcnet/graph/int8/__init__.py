"""INT8: which layers, with which ranges, and the graph that follows from them."""
