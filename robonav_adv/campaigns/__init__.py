"""Grids of experiments with pass/fail thresholds, run locally or on a Dask cluster."""
