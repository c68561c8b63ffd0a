"""The SDK: connections, runs and model handles."""
