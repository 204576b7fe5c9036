"""Converts files (JSON, tables, exports, plain text) and platforms' records to posts, and writes tables."""
