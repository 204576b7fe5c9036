"""`flagpost run`."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from flagpost_stream.cli import options
from flagpost_stream.cli.terminal import exit_if_rejected, print_json_lines, print_message
from flagpost_stream.sources import is_live_feed

if TYPE_CHECKING:
    from flagpost_stream.messages.flag import Flag


@options.expand_option_groups
def run_pipeline(
    source: options.SourceArgument,
    *,
    file_options: options.FileOptions,
    new: options.NewOption = False,
    data_dir: options.DataDirOption = None,
    model_options: options.ModelOptions,
    config: options.ConfigOption = None,
) -> None:
    """Run the pipeline in this process, and print flags as JSON Lines."""
    from flagpost_stream.cli.logs import start_logging
    from flagpost_stream.messages.topics import FLAGGED
    from flagpost_stream.sources.file import PostFile
    from flagpost_stream.worker.pipeline import Pipeline

    async def print_flags(flags: Sequence[Flag]) -> None:
        print_json_lines(map(FLAGGED.adapter.serializer.to_json, flags))

    settings = options.load_settings(
        config, **vars(model_options), data_dir=data_dir, fields=file_options.parse_field_paths()
    )
    pipeline = Pipeline(settings.load_classifier(), print_flags)
    file = file_options.create_file(PostFile, source, settings)
    started_at = time.perf_counter()
    if is_live_feed(source):
        from flagpost_stream.sources.live import prepare_relay

        start_logging(settings)
        statistics = pipeline.follow_feed(prepare_relay(source, settings, "run", resume=not new))
    else:
        statistics = pipeline.score_batches(file.read_posts(settings.batch_size))
    print_message(
        f"{sum(statistics.posts.values()):,} posts in {time.perf_counter() - started_at:.1f} s: "
        f"{sum(statistics.flagged.values()):,} flagged, "
        f"{statistics.posts.get('unsupported_language', 0):,} in an unsupported language, "
        f"{statistics.posts.get('empty', 0):,} empty"
    )
    exit_if_rejected(file.rejected_count)
