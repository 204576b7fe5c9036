"""What a worker checks and creates on the cluster before it joins its group."""

from flagpost import Classifier, FlagpostError
from flagpost_stream.kafka.admin import ensure_topics, list_group_client_ids
from flagpost_stream.kafka.clients import open_admin_client
from flagpost_stream.kafka.cluster import CLIENT_ID, Cluster
from flagpost_stream.kafka.offsets import initialise_group_offsets
from flagpost_stream.kafka.state import read_latest_state
from flagpost_stream.kafka.time_range import require_posts_topic
from flagpost_stream.messages.topics import DEAD_LETTERS, FLAGGED, POSTS, REVIEW, STATE, VERDICTS


def build_client_id(classifier: Classifier) -> str:
    """Return the Kafka client id by which other workers see that this one started with `classifier`."""
    return f"{CLIENT_ID}-{classifier.digest[:12]}"


def prepare_cluster(cluster: Cluster, classifier: Classifier) -> None:
    """Create the topics that a worker uses, and the first offsets of its group.

    Raises `FlagpostError` if `classifier` is pinned by `model` and production uses another bundle.
    """
    settings = cluster.settings
    optional_names = [VERDICTS.name] if settings.publish_verdicts else []
    ensure_topics(cluster, [POSTS.name, FLAGGED.name, REVIEW.name, STATE.name, DEAD_LETTERS, *optional_names])
    if settings.model:
        _check_pinned_bundle(cluster, classifier)
    with open_admin_client(cluster) as admin:
        identity = require_posts_topic(admin, cluster)
        initialise_group_offsets(admin, cluster.get_group_name(POSTS.name), identity, settings.start_from)


def _check_pinned_bundle(cluster: Cluster, classifier: Classifier) -> None:
    if state := read_latest_state(cluster):
        if state.bundle == classifier.digest:
            return
        conflict, remedy = "serve uses", "leave out --model to follow serve"
    else:
        if set(list_group_client_ids(cluster, POSTS.name)) <= {build_client_id(classifier)}:
            return
        conflict = f"the workers of the group {cluster.get_group_name(POSTS.name)} use"
        remedy = "stop them first to replace it"
    raise FlagpostError(
        f"{conflict} another bundle than {cluster.settings.model}, and this worker would take a share of the "
        f"posts; {remedy}, or try the bundle with `flagpost compare`"
    )
