"""Infrastructure that the nodes share."""
