"""Compute infrastructure that knows no physics: SIMD types, thread pools, CUDA graphs and transfers."""
