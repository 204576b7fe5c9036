"""The workers, the server, its store and the `flagpost` command."""
