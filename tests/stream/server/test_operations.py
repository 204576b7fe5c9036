"""Readiness, metrics, imported bundles and rescoring, on a server with the toy bundle."""

import io
import shutil
import sqlite3
import tarfile
from contextlib import closing
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.harness import FlagpostCommand, wait_until
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, write_toy_bundle

from flagpost import Classifier, Policy, PolicyError
from flagpost_stream.server.policy_names import check_policy_names

CLEAN_TEXT = CLEAN_POSTS["en"]
SPAM_TEXT = f"{CLEAN_TEXT} {TRIGGER_WORDS['spam']}"


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return write_toy_bundle(tmp_path_factory.mktemp("model") / "toy")


@pytest.fixture(scope="module")
def server(tmp_path_factory, model_directory):
    with closing(FlagpostCommand(tmp_path_factory.mktemp("operations"))) as flagpost:
        shutil.copytree(model_directory, flagpost.directory / "model")
        yield flagpost.start_server(model="model", learn=False, audit_per_hour=0)


def get_metric(server, name, **labels):
    """Return the value of the only sample of `name` that has `labels`."""
    families = text_string_to_metric_families(server.create_client().get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    (value,) = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    return value


def build_archive(directory=None, member=None):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        if directory:
            archive.add(directory, ".")
        if member:
            archive.addfile(member)
    return content.getvalue()


def build_member(name, member_type=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = member_type, "other"
    return member


def test_counters_start_at_zero_and_count_statuses_and_queue_age(server):
    for name, labels in (
        ("flagpost_decisions_total", {"outcome": "fine"}),
        ("flagpost_posts_total", {"language": "es"}),
        ("flagpost_flagged_total", {"language": "unsupported_language"}),
        ("flagpost_expired_total", {"severity": "threat"}),
        ("flagpost_http_requests_total", {"route": "/v1/labels", "status": "507"}),
        ("flagpost_oldest_item_age_seconds", {"severity": "low"}),
    ):
        assert get_metric(server, name, **labels) == 0
    client = server.create_client()
    client.post("/v1/reports", json={"post": {"id": "reported", "text": CLEAN_TEXT}}).raise_for_status()
    assert [client.get(path).status_code for path in ("/v1/posts/a", "/v1/posts/b", "/nothing")] == [404] * 3
    assert (
        get_metric(server, "flagpost_http_requests_total", route="/v1/posts/{post_id:path}", status="404")
        == 2
    )
    assert get_metric(server, "flagpost_http_requests_total", route="other", status="404") == 1
    ages = [get_metric(server, "flagpost_oldest_item_age_seconds", severity=name) for name in ("low", "high")]
    assert max(ages) > 0


def test_rescore_queues_new_flags_once_and_changes_no_decision_or_count(server):
    def rescore_posts():
        records = [{"post": post, "received_at": received_at} for post in posts]
        return client.post("/v1/rescore", json={"records": records}).raise_for_status().json()

    client, received_at = server.create_client(), datetime.now(UTC).isoformat()
    posts = [
        {"id": "missed", "text": f"{CLEAN_TEXT} quimple"},
        {"id": "erased", "text": f"{CLEAN_TEXT} quimple", "author": "kim"},
        {"id": "open", "text": f"{SPAM_TEXT} quimple"},
        {"id": "judged", "text": f"Look, {SPAM_TEXT} quimple"},
        {"id": "clean", "text": CLEAN_TEXT},
    ]
    server.send_posts(*posts)
    client.post("/v1/labels", json={"post_id": "judged", "offensive": False}).raise_for_status()
    client.post("/v1/erasures", json={"author": "kim"}).raise_for_status()
    client.put("/v1/policy", json={"policy": {"blocked": ["quimple"]}}).raise_for_status()
    decisions = server.read_feed("decisions")

    assert rescore_posts() == {"scored": 5, "new_flags": 1, "updated": 1}
    assert rescore_posts() == {"scored": 5, "new_flags": 0, "updated": 2}
    flags = {flag["post"]["id"]: flag["matched_terms"] for flag in server.read_feed("flags")}
    assert flags == {"missed": ["quimple"], "open": ["quimple"], "judged": []}
    assert server.read_feed("decisions") == decisions
    assert wait_until(lambda: get_metric(server, "flagpost_posts_total", language="en")) == len(posts)


@pytest.mark.parametrize(
    ("content", "expected_cause"),
    [
        (b"not an archive", "tar archive"),
        (build_archive(member=build_member("../outside")), "outside the destination"),
        (build_archive(member=build_member("link", tarfile.SYMTYPE)), "not a plain file"),
        (build_archive(member=build_member("manifest.json")), "bundle"),
    ],
    ids=["garbage", "parent", "link", "manifest"],
)
def test_invalid_archive_is_rejected_and_leaves_no_file(server, content, expected_cause):
    response = server.create_client().put("/v1/models/import", content=content)
    assert response.status_code == 422
    assert expected_cause in response.json()["error"]
    assert not list((server.flagpost.directory / "flagpost-data" / "bundles").iterdir())


def test_imported_bundle_needs_gate_and_can_be_rolled_back(server, tmp_path):
    client, archive = (
        server.create_client(),
        build_archive(write_toy_bundle(tmp_path / "toy", version="toy-2")),
    )
    assert server.create_client("worker").put("/v1/models/import", content=b"").status_code == 403
    record = client.put("/v1/models/import", content=archive).raise_for_status().json()
    assert (record["version"], record["status"], record["cause"]) == ("toy-2", "waiting", "import")
    assert client.put("/v1/models/import", content=archive).status_code == 409
    assert client.post("/v1/models/promote", json={"version": "toy-2"}).status_code == 409
    wait_until(lambda: "later labels" in client.get("/v1/models").json()["bundles"][0]["note"])

    client.post("/v1/models/promote", json={"version": "toy-2", "force": True}).raise_for_status()
    assert client.get("/v1/state").json()["bundle"] == record["digest"]
    assert "model toy-2 is live, replacing toy-1" in server.process.log
    assert client.post("/v1/models/rollback", json={"version": "toy-0"}).status_code == 409
    assert client.post("/v1/models/rollback", json={"version": "toy-1"}).json()["version"] == "toy-1"


def test_base_bundle_is_served_after_its_directory_is_renamed(server):
    directory, client = server.flagpost.directory, server.create_client("worker")
    bundle = Classifier((directory / "model").rename(directory / "renamed")).bundle
    for name in ("manifest.json", *bundle.manifest.files):
        assert (
            client.get(f"/v1/bundles/{bundle.digest}/{name}").content
            == (bundle.directory / name).read_bytes()
        )


def test_policy_may_keep_but_not_add_names_that_bundle_lacks(model_directory):
    manifest = Classifier(model_directory).bundle.manifest
    saved_policy = Policy(
        thresholds={"fi": {"spam": 0.5}}, communities={"a": {"ignored_categories": ["rude"]}}
    )
    check_policy_names(saved_policy.model_copy(update={"blocked": ("quimple",)}), saved_policy, manifest)
    with pytest.raises(PolicyError, match="'ruder'"):
        check_policy_names(Policy(auto_hide_thresholds={"rude": 1, "ruder": 1}), saved_policy, manifest)


@pytest.mark.parametrize("damage", ["zeroed", "truncated", "removed"])
def test_lost_store_is_not_ready_but_live_and_accepts_no_label(flagpost, model_directory, damage):
    server = flagpost.start_server(model=model_directory)
    client, data_directory = server.create_client(), flagpost.directory / "flagpost-data"
    assert client.get("/readyz").status_code == 200
    path = data_directory / "flagpost.db"
    if damage == "removed":
        shutil.rmtree(data_directory)
    elif damage == "truncated":
        path.write_bytes(b"")
    else:
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            (page_number,) = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'tokens'").fetchone()
            (page_size,) = db.execute("PRAGMA page_size").fetchone()
        with path.open("r+b") as file:
            file.seek((page_number - 1) * page_size)
            file.write(bytes(page_size))
        wait_until(lambda: client.get("/readyz").status_code == 503)
    response = client.get("/readyz")
    assert (response.status_code, response.json()["parts"]) == (503, ["store"])
    assert client.post("/v1/labels", json={"post_id": "a", "offensive": True}).status_code == 507
    assert client.get("/healthz").status_code == 200
    assert "cannot be used: the file " in server.process.log
    assert "Traceback" not in server.process.log
