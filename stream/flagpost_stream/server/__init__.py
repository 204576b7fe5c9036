"""The `flagpost serve` process: the HTTP API, the console, and the agents that write to the store."""
