"""A ZeroMQ proxy between many senders and many runs. Each run receives only the streams that it subscribes to.

Senders connect to the first address, with `--to "tcp://127.0.0.1:5560?connect" --stream NAME`, and runs to the second.
The proxy has no authentication or encryption: keep it on loopback, or on a trusted network.
"""

import sys

import zmq

frontend_url, backend_url = sys.argv[1:] or ("tcp://127.0.0.1:5560", "tcp://127.0.0.1:5561")
with zmq.Context() as context, context.socket(zmq.XSUB) as frontend, context.socket(zmq.XPUB) as backend:
    backend.sndhwm = 100_000  # messages queued for a slow run before any are dropped
    frontend.bind(frontend_url)
    backend.bind(backend_url)
    zmq.proxy(frontend, backend)
