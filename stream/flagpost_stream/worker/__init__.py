"""The scoring agent, its statistics and its synchronisation with the state that `serve` publishes."""
