"""Readers of vehicle logs, which hold several named streams."""
