"""Floor plans: polygon files and Nav2 maps."""
