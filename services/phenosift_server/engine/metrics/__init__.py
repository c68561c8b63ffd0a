"""Measures of how well scores and calls predict."""
