"""Apache Kafka clients: aiokafka for the agents, kafka-python for administration and one-off commands."""
