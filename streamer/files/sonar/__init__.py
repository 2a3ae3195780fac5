"""Readers for vendors' sonar formats. A ping is a frame, and its beams or samples are the channels."""
