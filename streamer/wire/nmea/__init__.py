"""NMEA 0183, with the sentence definitions of pynmeagps."""
