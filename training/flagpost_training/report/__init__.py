"""Measures a bundle on test sets, and writes its model card."""
