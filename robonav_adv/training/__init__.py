"""Training of a dense model, with or without a defense; see `trainer.train_model`."""
