"""Whole models: their speed, and how far packing moves them."""
