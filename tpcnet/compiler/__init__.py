"""Turns an exported graph into fused kernels."""
