"""From the user's values to those that estimators see. Each sample is transformed from its own values alone."""
