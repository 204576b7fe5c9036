"""Platforms' webhooks in; signed webhooks and actions on platforms out."""
