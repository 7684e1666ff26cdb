"""Range sensor models."""
