"""`flagpost rescore`."""

from collections import Counter
from datetime import UTC, datetime

from flagpost.errors import FlagpostError
from flagpost_stream.cli import options
from flagpost_stream.cli.request_batches import split_into_requests
from flagpost_stream.cli.terminal import exit_if_rejected
from flagpost_stream.cli.time_range import TimeRangeOptions

# Few enough for a request to end before its timeout even at `thorough`.
_RECORDS_PER_REQUEST = 250


@options.expand_option_groups
def rescore_posts(
    *,
    time_range_options: TimeRangeOptions,
    kafka_options: options.KafkaOptions,
    field: options.FieldOption = None,
    api_options: options.ApiOptions,
) -> None:
    """Apply the live model and policy to a time range of the posts topic."""
    time_range = time_range_options.parse_range()

    from flagpost_stream.client import call_api
    from flagpost_stream.kafka.cluster import Cluster
    from flagpost_stream.kafka.time_range import read_posts_in_range

    settings = api_options.load_settings(
        **vars(kafka_options), **time_range_options.build_flags(), fields=options.parse_field_paths(field)
    )
    cluster = Cluster(settings)
    # A wrong address or token is reported even if the range is empty.
    totals = Counter(call_api(settings, "POST", "/v1/rescore", {"records": []}))
    records = (
        {
            "post": post,
            "received_at": datetime.fromtimestamp(record.timestamp / 1000, UTC).isoformat(),
            "offset": record.offset,
        }
        for posts in read_posts_in_range(cluster, time_range.start, time_range.end, time_range.reject_record)
        for post, record in zip(posts, posts.source_records, strict=True)
    )
    try:
        for batch in split_into_requests(records, _RECORDS_PER_REQUEST):
            totals.update(call_api(settings, "POST", "/v1/rescore", {"records": batch}))
    except FlagpostError as error:
        raise FlagpostError(
            f"{error}; stopped after {_format_totals(totals)}. It is safe to run again"
        ) from error
    print(_format_totals(totals))
    exit_if_rejected(time_range.rejected_count)


def _format_totals(totals: Counter[str]) -> str:
    return "{scored:,} posts: {new_flags:,} new flags, {updated:,} open items updated".format_map(totals)
