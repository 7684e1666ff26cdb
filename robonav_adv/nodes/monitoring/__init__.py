"""The components of the monitor node."""
