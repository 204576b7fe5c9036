"""Measures a bundle, and the learning loop, on a file of labelled posts."""
