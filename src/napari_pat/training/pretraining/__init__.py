"""Pretraining of the shipped network: fixed-size batches of random scanners, one CUDA graph a step."""
