"""Converts the files that platforms let their users export to posts."""
