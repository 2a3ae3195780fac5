"""Records gnuradio.hex from a real ZMQ PUB Sink, one message per line. Run it with the Python that GNU Radio uses.

The items are the float32 numbers 0 to 999, with one stream tag for each PMT type.
"""

import time
from pathlib import Path

import pmt
import zmq
from gnuradio import blocks, gr, zeromq

tag_values = [pmt.to_pmt(value) for value in (True, False, None, "text", -7, 1 << 40, 2.5, 1 + 2j, (1, 0.5), [1, "a"])]
tag_values += [pmt.from_uint64(9), pmt.cons(pmt.PMT_T, pmt.from_long(1)), pmt.to_pmt({"gain": 3, "time": (4, 0.25)})]
element_types = ("u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "f32", "f64", "c32", "c64")
tag_values += [getattr(pmt, f"make_{element_type}vector")(3, 1) for element_type in element_types]
tags = [
    gr.tag_utils.python_to_tag((37 * index, pmt.intern("key"), value, pmt.PMT_F))
    for index, value in enumerate(tag_values)
]

flowgraph, source = gr.top_block(), blocks.vector_source_f(range(1000), False, 1, tags)
sink = zeromq.pub_sink(gr.sizeof_float, 1, "tcp://127.0.0.1:*", 100, True, -1, "depth")
sink.set_max_noutput_items(100)
flowgraph.connect(source, blocks.throttle(gr.sizeof_float, 5000), sink)
subscriber = zmq.Context().socket(zmq.SUB)
subscriber.connect(sink.last_endpoint())
subscriber.subscribe(b"depth")
time.sleep(1)
flowgraph.run(100)
with Path(__file__).with_name("gnuradio.hex").open("w") as capture_file:
    while subscriber.poll(500):
        print(subscriber.recv_multipart()[-1].hex(), file=capture_file)
