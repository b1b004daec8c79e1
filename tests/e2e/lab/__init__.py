"""Real Apache Kafka, real clients and gapwatch on loopback, for the scenarios, the demo and the benchmarks."""
