"""Compares a candidate bundle or policy with the live one, on posts without labels."""
