"""Evaluation of models: open loop, closed loop and verification."""
