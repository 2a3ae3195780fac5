"""Finds the time columns of a table, in a file or in memory, and converts them to seconds."""
