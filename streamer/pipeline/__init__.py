"""The live pipeline: threads, bounded queues, clocks and settings."""
