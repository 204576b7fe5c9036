"""Corpora, templates and word lists, from files to tokenized posts."""
