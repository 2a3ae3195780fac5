"""A demo that needs no hardware or download: it generates signals, streams them through sockets and repairs them."""
