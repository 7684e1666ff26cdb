"""Adapters for models that another library executes."""
