"""The JSON messages of every topic. The schemas in docs/schemas are generated from these models."""
