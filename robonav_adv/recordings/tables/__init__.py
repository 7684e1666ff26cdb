"""Conversion of text tables and workbooks to recordings."""
