"""Graphs and models as plots, as text, and as the objects of other libraries."""
