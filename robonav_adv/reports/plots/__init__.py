"""Vega-Lite specifications, shared by the HTML report and the saved files."""
