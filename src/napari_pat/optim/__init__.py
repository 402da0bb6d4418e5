"""Optimisation algorithms, which know no scanner."""
