"""Turns packets and their arrival times into repaired blocks, with no I/O. Live runs, replays and tests all use it.

config            The settings of one feed.
feed              The entry point: decodes messages, and routes each packet to its stream.
stream            Starts and ends the sessions of one stream.
probation         Holds unexpected packets until they are confirmed and the current sender has stopped.
jitter_buffer     Accepts one session's packets, and decides when each frame is released.
  frame_queue       Joins the packets and gaps in order, and decodes the payloads.
  packet_buffer     The buffered packets, sorted by sequence number.
  pacer             Times a paced output, conceals for a live one while packets stop, and drops a backlog.
  pauses            Measures the time that RTP timestamps omit, for a file.
  sequence_tracker  Counts lost, reordered and duplicate packets.
  playout_clock     Maps frame indices to deadlines, and adapts the latency.
  timestamps        Detects gaps and outliers in an instrument's own timestamps.
concealer         Passes the released frames through a `Reconstructor`, which fills the gaps.
stats             The counters that all of these update.
"""
