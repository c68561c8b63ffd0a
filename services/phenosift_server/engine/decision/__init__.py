"""From scores to calls: calibration, thresholds, and the checks that decline a sample."""
