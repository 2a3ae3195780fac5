"""A live run: producer threads timestamp messages, the calling thread runs the receivers, and sink threads write."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from streamer.pipeline.consumer import Consumer
from streamer.pipeline.descriptors import check_descriptor_limit
from streamer.pipeline.feed_outputs import FeedOutputs
from streamer.pipeline.input_stage import InputStage
from streamer.pipeline.outage_limiter import OutageLimiter
from streamer.pipeline.recorder import Recorder
from streamer.pipeline.settings import RunSettings
from streamer.pipeline.stats import aggregate_stats


class LiveRun(ExitStack):
    """A context manager that opens all sources and sinks on construction, so that a bad setting or URL fails early."""

    def __init__(self, settings: RunSettings, *input_paths: Path) -> None:
        """`input_paths` are files that no output may overwrite, such as the settings file."""
        super().__init__()
        streams, credentials = settings.resolve_streams(), settings.credentials
        configs = [stream.create_config() for stream in streams]
        self._consumer = consumer = Consumer(configs, settings.idle_timeout, settings.duration)
        self._outage_limiter = OutageLimiter()
        sources = [stream.source_endpoint for stream in streams]
        check_descriptor_limit(sources, [stream.target for stream in streams])
        with ExitStack() as resources:
            guard = resources.enter_context(settings.reserve_outputs(*input_paths))
            self._outputs = [
                resources.enter_context(
                    FeedOutputs(
                        stream.target,
                        stream.stream,
                        credentials,
                        guard,
                        consumer.is_stop_requested,
                        feed.get_main_name,
                        len(streams) == 1,
                    )
                )
                for stream, feed in zip(streams, consumer.feeds, strict=True)
            ]
            for outputs in self._outputs:
                resources.callback(outputs.end_input)  # so that no sink waits for a blocked one to close
            self._input_stage = resources.enter_context(closing(InputStage(sources, configs, credentials)))
            if settings.metrics is not None:
                from streamer.pipeline.metrics import start_metrics_server

                metrics_server = resources.enter_context(start_metrics_server(settings.metrics, self.get_stats))
                resources.callback(metrics_server.shutdown)
            self._recorder = None if settings.record is None else Recorder(settings.record, configs, guard)
            resources.callback(self._close_recording)
            self.push(resources.pop_all())

    def request_stop(self) -> None:
        """Make `run_pipeline` write what has arrived, and return. Safe to call from a signal handler or a thread."""
        self._consumer.request_stop()
        self._outage_limiter.start_grace_period()

    def get_stats(self, self_check: bool = False) -> dict[str, Any]:
        feeds, limiter, stats_by_stream = self._consumer.feeds, self._outage_limiter, {}
        for index, (feed, outputs) in enumerate(zip(feeds, self._outputs, strict=True)):
            feed.main_stream.stats.packets_discarded = self._input_stage.discarded_counts[index]
            prefix = f"{feed.config.name}." if len(feeds) > 1 else ""
            for name, stats in feed.get_stats(self_check).items():
                label, output_stats = name or feed.get_main_name(), outputs.get_stats(name)
                output_stats["frames_dropped"] += stats["frames_dropped"] + limiter.dropped_frame_counts[index, name]
                output_stats["long_outages"] = stats["long_outages"] + limiter.outage_counts[index, name]
                stats_by_stream[prefix + label if label else feed.config.name] = stats | output_stats
        return aggregate_stats(stats_by_stream)

    def run_pipeline(self) -> None:
        """Repair the streams until the senders close, a time limit expires, or `request_stop` is called.

        A failed source or sink also ends the run. The rest is flushed, and `__exit__` raises the failure.
        """
        self._consumer.start_listening(self._input_stage)
        for index, (name, release_time, output) in self._consumer.iter_outputs(
            self._input_stage,
            self._recorder.record_arrival if self._recorder else None,
            lambda: any(outputs.has_failed for outputs in self._outputs),
        ):
            if (limited_output := self._outage_limiter.filter_output((index, name), output)) is not None:
                self._outputs[index].enqueue_output(name, limited_output, release_time)

    def _close_recording(self) -> None:
        if self._recorder:
            self._recorder.close(self._input_stage.now_ns, self._input_stage.discarded_counts)
