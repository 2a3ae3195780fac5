"""`device:NAME`: a sound card as a source and as a sink."""
