"""Random images, scanners and model errors for simulated training data."""
