"""Reads and rewrites tables: delimited text in any common dialect, and Parquet."""
