"""Decoding and encoding of RTP (RFC 3550).

A packet has a 16-bit sequence number, from which loss is detected, and a 32-bit timestamp, which is the index of its
first frame. Both start at arbitrary values and wrap around. RTP has no opening or closing packet, and no
authentication.
"""
