"""Enhancing frames: the `Enhancer`, its choice of backend, its memory and its tiles."""
