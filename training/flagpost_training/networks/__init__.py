"""The networks, in torch. A bundle's networks return the logits of `HEADS`, then those of `TARGETS`."""
