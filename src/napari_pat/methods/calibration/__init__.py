"""Estimation of a scanner's properties, the sound speed and the field of view from the signals."""
