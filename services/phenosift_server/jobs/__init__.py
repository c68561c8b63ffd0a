"""Executing runs: compute pools, progress, checkpoints and cancellation."""
