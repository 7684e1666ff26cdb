"""Presentation of results: terminal text, tables, plots and the HTML report."""
