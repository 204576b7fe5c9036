"""Builds bundles: the `flagpost-train` command."""
