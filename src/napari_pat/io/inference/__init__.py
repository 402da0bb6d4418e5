"""Infer and merge the acquisition values that a file or a user provides."""
