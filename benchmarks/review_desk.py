"""Times every HTTP route of `serve`, at a base size and at ten times that.

    python benchmarks/review_desk.py POSTS.jsonl.gz...

The store holds 100,000 items and then a million: half are open, a twentieth are labelled, and the rest have
expired. A few thousand are inserted through the store's API and then copied in SQL, which is much faster. A
row marked "x10" also does ten times the work at the larger size. Any other should take as long at both sizes.
The last column is the median CPU time of `serve` during a call at the larger size, which needs Linux.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from datetime import timedelta
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from feed import add_feed_argument, read_feed

from flagpost import Classifier
from flagpost.names import EFFORTS, OFFENSIVE
from flagpost_stream.messages.decision import FINE
from flagpost_stream.messages.flag import ScoredPost
from flagpost_stream.messages.label import expand_choice
from flagpost_stream.messages.message import get_utc_now
from flagpost_stream.messages.review import MAX_SAMPLE_COUNT, ScoreSample, WorkerStatistics
from flagpost_stream.server.app import ROUTERS
from flagpost_stream.store import access, bloom_filters, counters, intake
from flagpost_stream.store.database import Store
from flagpost_stream.store.raids import DuplicateKeys

SEED_ITEM_COUNT = 5000
COMMUNITY_COUNT = 200
CLIENT_COUNT = 8
ROUND_COUNT = 5
RAID_TEXT = "you stupid pathetic idiot, delete your account and never come back"
PARAMETERLESS_PATHS = (
    *("/", "/queue", "/history", "/policy", "/models", "/activity", "/login", "/healthz", "/readyz"),
    *("/metrics", "/openapi.json", "/v1/policy", "/v1/models", "/$discovery/rest"),
    *("/v1/state", "/v1/policy/history"),
)


def build_insertion(index, text, manifest):
    """Returns a flag. Every fifth has one more of the bundle's categories."""
    other_names = manifest.category_names[1:]
    scores = dict.fromkeys(manifest.category_names, index % 100 / 100) | {OFFENSIVE: 0.5 + index % 50 / 100}
    scored_post = ScoredPost(
        post={
            "id": f"seed-{index}",
            "text": text,
            "author": f"author-{index}",
            "community": f"community-{index // 7 % COMMUNITY_COUNT}",
        },
        language=manifest.languages[index % len(manifest.languages)],
        scores=scores,
        labels=(OFFENSIVE,) if index % 5 else (OFFENSIVE, other_names[index // 5 % len(other_names)]),
        target=None,
        reason="model",
        model="benchmark",
        state=1,
    )
    return intake.QueueInsertion(scored_post, "flag", time.time(), duplicate_keys=DuplicateKeys(index, index))


def populate_items(db, texts, item_count, manifest):
    """Each author has one post in every copy of the seed items."""
    insertions = [
        build_insertion(index, text, manifest) for index, text in enumerate(texts[:SEED_ITEM_COUNT])
    ]
    intake.apply_review_events(db, insertions, 0)
    db.execute("PRAGMA cache_size = -900000")
    for copy_index in range(1, item_count // SEED_ITEM_COUNT):
        status = OFFENSIVE if copy_index % 20 == 1 else "expired" if copy_index % 2 else "open"
        db.execute(
            """INSERT INTO items (
                post_id, status, raid_id, text_hash, position, queued_at, closed_at, revision, text_sha256,
                community, author, folded_author, origin, sampling_probability, severity, language,
                labels_json, received_at, scored_at, scored_post_json, text
            ) SELECT printf('%04d-%s', ?1, post_id), ?2, raid_id + ?1 * ?3, text_hash + ?1 * ?3,
                position + ?1 * ?3, queued_at, iif(?2 = 'open', NULL, scored_at), revision, text_sha256,
                community, author, folded_author, origin, sampling_probability, severity, language,
                labels_json, received_at, scored_at, scored_post_json, text
            FROM items WHERE id <= ?3""",
            (copy_index, status, SEED_ITEM_COUNT),
        )
    while bloom_filters.build_pending_filters(db):
        pass


def populate_logs(db, manifest):
    """Adds the closed items' labels, decisions and activity. Each moderator has a hundredth of the labels."""
    parameters = {
        "judgement": OFFENSIVE,
        "categories": json.dumps(expand_choice(OFFENSIVE, manifest.categories)),
        "scores": json.dumps(dict.fromkeys(manifest.category_names, 0.1) | {OFFENSIVE: 0.9}),
    }
    for statement in (
        """labels (
            seq, id, review_id, post_id, revision, text_sha256, categories_json, judgement,
            moderator, source, labelled_at, logged_at
        ) SELECT id, printf('%032d', id), id, post_id, 0, text_sha256, :categories, status,
            'moderator-' || (id % 100), 'console', scored_at, scored_at""",
        """labelled_posts (
            seq, author, community, language, origin, sampling_probability, model, scores_json, text
        ) SELECT id, author, community, language, origin, sampling_probability, 'benchmark', :scores, text""",
    ):
        db.execute(f"INSERT INTO {statement} FROM items WHERE status = :judgement ORDER BY id", parameters)
    db.execute(
        """INSERT INTO decisions (
            post_id, revision, text_sha256, community, author, outcome, has_label_retention,
            categories_json, decided_at
        ) SELECT post_id, 0, text_sha256, community, author, status, status = :judgement,
            iif(status = :judgement, :categories, '{}'), scored_at
        FROM items WHERE status <> 'open' ORDER BY id""",
        parameters,
    )
    db.execute("""INSERT INTO activity_log (logged_at, actor, action, detail)
        SELECT logged_at, moderator, 'logged in', '' FROM labels""")


def populate_statistics(db, manifest):
    """Adds a month of counters, and a day of score samples for the policy preview."""
    increments = {
        f"{prefix}.{language}": count
        for prefix, count in (("posts", 900), ("flagged", 50))
        for language in manifest.languages
    } | {f"{origin}.{name}": 9 for origin in ("flag", "audit") for name in ("reviewed", "judged", "abusive")}
    for age_minutes in (*range(120), *range(120, 30 * 24 * 60, 60)):
        counters.increment_counters(db, time.time() - 60 * age_minutes, increments)
    score_rows = np.random.default_rng(0).random((MAX_SAMPLE_COUNT, len(manifest.categories))).tolist()
    samples = [
        ScoreSample(language=language, scores=scores, uncorrected_scores=scores, unknown_word_share=0)
        for language, scores in zip(cycle(manifest.languages), score_rows, strict=False)
    ]
    statistics = [
        WorkerStatistics(
            worker=f"worker-{age_hours}",
            sequence=1,
            at=get_utc_now() - timedelta(hours=age_hours),
            posts=dict.fromkeys(manifest.languages, 900),
            flagged={},
            categories=manifest.category_names,
            samples=samples,
        )
        for age_hours in range(24)
    ]
    intake.apply_review_events(db, statistics, 0)


class TimingClient:
    """A minimal HTTP client, so that its overhead is small.

    It appends the wall time and the CPU time of the process `server_pid` to `durations[route, variant]`.
    """

    def __init__(self, streams, token, durations, server_pid):
        # Linux's id of another process's CPU clock. Python lacks clock_getcpuclockid.
        self.cpu_clock_id = ~server_pid << 3 | 2
        self.reader, self.writer = streams
        self.headers = (
            f"Host: localhost\r\nAuthorization: Bearer {token}\r\nX-Goog-Api-Key: {token}\r\n"
            "X-Flagpost-Console: 1"
        )
        self.durations = durations

    async def send_request(
        self,
        route,
        body=None,
        variant="",
        query="",
        expected_status="2",
        content_type="application/json",
        **path_parameters,
    ):
        """Returns the response body. The duration is not recorded if `variant` is None."""
        content = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        request_line = route.replace(":path", "").format(**path_parameters) + query
        request_header = (
            f"{request_line} HTTP/1.1\r\n{self.headers}\r\n"
            f"Content-Type: {content_type}\r\nContent-Length: {len(content)}\r\n\r\n"
        )
        started_at, cpu_started_at = time.perf_counter(), time.clock_gettime(self.cpu_clock_id)
        self.writer.write(request_header.encode() + content)
        response_header = (await self.reader.readuntil(b"\r\n\r\n")).decode()
        response_body = (await self._read_body(response_header)).decode()
        if not response_header.startswith(f"HTTP/1.1 {expected_status}"):
            sys.exit(f"{request_line}: {response_body}")
        if variant is not None:
            cpu_seconds = time.clock_gettime(self.cpu_clock_id) - cpu_started_at
            self.durations[route, variant].append((time.perf_counter() - started_at, cpu_seconds))
        return response_body

    async def _read_body(self, response_header):
        if "chunked" not in response_header:
            length_match = re.search(r"content-length: (\d+)", response_header)
            return await self.reader.readexactly(int(length_match[1]) if length_match else 0)
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append((await self.reader.readexactly(int(await self.reader.readline(), 16) + 2))[:-2])
        return b"".join(chunks)

    async def claim_item(self, variant="", **claim_fields):
        """Returns the claim token and the item's id."""
        html = await self.send_request("POST /console/claims", claim_fields, variant)
        return re.search(r'data-claim-token="(\w+)" data-item-id="(\d+)"', html).groups()

    async def review_item(self, variant="", **claim_fields):
        """Claims an item, resolves it as fine and returns the review's id."""
        claim_token, item_id = await self.claim_item(variant, **claim_fields)
        route, body = "POST /console/claims/{claim_token}/judge", {"item_id": item_id, "choice": FINE}
        return json.loads(await self.send_request(route, body, variant, claim_token=claim_token))["review_id"]

    async def classify_individually(self, texts, variant):
        for text in texts:
            await self.send_request("POST /v1/classify", {"texts": [text]}, variant)

    async def wait_for_learner(self):
        """Waits for the learner's first build, which would compete with the timed requests for CPU."""
        while not json.loads(await self.send_request("GET /v1/models", variant=None))["labels"]:
            await asyncio.sleep(1)
        await asyncio.sleep(1)


async def time_read_routes(client, scale, bundle):
    send_request = client.send_request
    for path in PARAMETERLESS_PATHS:
        await send_request(f"GET {path}")
    await send_request("GET /static/{name}", name="base.css")
    await send_request("GET /v1/bundles/{digest}/{name:path}", digest=bundle.digest, name="manifest.json")
    await send_request("POST /v1/policy/preview", {"policy": {}})
    for period in ("hour", "day", "week", "month"):
        await send_request("GET /dashboard", query=f"?period={period}")
    for feed in ("flags", "decisions"):
        await send_request(f"GET /v1/{feed}", variant="100 x10", query=f"?after=9000&limit={100 * scale}")
    await send_request("GET /history", variant="one's own", query="?mine=true")
    unmatched_query = f"?origin=report&language={bundle.manifest.languages[-1]}"
    await send_request("GET /queue", variant="filter with no match", query=unmatched_query)
    category, language = bundle.manifest.category_names[-1], bundle.manifest.languages[-1]
    narrow_query = f"?community=community-3&category={category}&language={language}"
    await send_request("GET /queue", variant="community, category and language", query=narrow_query)
    await send_request("GET /v1/posts/{post_id:path}", post_id="0001-seed-4000")
    await send_request("GET /v1/flags", variant="one post", query="?post_id=0002-seed-7")
    await send_request("GET /v1/decisions", variant="site with no match", query="?site=elsewhere")
    for name, search in (
        ("common word", "people"),
        ("absent word", "quimple"),
        ("post id", "0002-seed-7"),
        ("author", "@Author-4000"),
    ):
        await send_request("GET /queue", variant=f"search, {name}", query=f"?search={search}")


def build_analyze_body(text, **options):
    attributes = {"requestedAttributes": {"TOXICITY": {}}, "dropUnsupportedAttributes": True}
    return {"comment": {"text": text}, **attributes, **options}


async def time_scoring_routes(client, scale, feed):
    send_request, analyze_route = client.send_request, "POST /v1alpha1/comments:analyze"
    await send_request("POST /v1/classify", {"texts": list(islice(feed, 100 * scale))}, "100 posts x10")
    posts = [{"text": text} for text in islice(feed, 100 * scale)]
    await send_request("POST /v1/posts", {"posts": posts}, "100 posts x10")
    for text in islice(feed, 20):
        await send_request(analyze_route, build_analyze_body(text))
    long_text = "\n".join(islice(feed, 30 * scale)).encode()[: 2000 * scale].decode(errors="ignore")
    await send_request(analyze_route, build_analyze_body(long_text, spanAnnotations=True), "2 kB, spans x10")
    parts = "".join(
        f"--b\r\n\r\n{analyze_route} HTTP/1.1\r\n\r\n{json.dumps(build_analyze_body(text))}\r\n"
        for text in islice(feed, 50 * scale)
    )
    await send_request(
        "POST /batch", f"{parts}--b--".encode(), "50 calls x10", content_type="multipart/mixed; boundary=b"
    )


async def time_review_routes(client, scale, feed, token, manifest):
    send_request = client.send_request
    for _ in range(20):
        review_id = await client.review_item()
    change_body = {"choice": manifest.category_names[-1]}
    await send_request("POST /console/reviews/{review_id}/change", change_body, review_id=review_id)
    await send_request("POST /console/reviews/{review_id}/undo", review_id=await client.review_item())
    await client.review_item("one community", community="community-199")
    await send_request("PUT /console/filter", {})
    claim_token, item_id = await client.claim_item()
    await send_request(
        "GET /console/claims/{claim_token}", query=f"?item_id={item_id}", claim_token=claim_token
    )
    await send_request("POST /console/claims/{claim_token}/skip", claim_token=claim_token)
    await send_request("DELETE /console/skips")
    claim_token, _ = await client.claim_item()
    await send_request("DELETE /console/claims/{claim_token}", claim_token=claim_token)
    raid_posts = [{"text": f"@user{index} {RAID_TEXT}"} for index in range(50 * scale)]
    last_post_id = json.loads(await send_request("POST /v1/posts", {"posts": raid_posts}, None))["ids"][-1]
    queue_html = await send_request("GET /queue", variant=None, query=f"?search={last_post_id}")
    item_id = re.search(r"\?item=(\d+)", queue_html)[1]
    await send_request("GET /console/items/{item_id}/text", item_id=item_id)
    await client.review_item("raid of 50 x10", item_id=item_id)
    reported_post = {"id": f"reported-{item_id}", "text": next(feed), "lang": manifest.languages[0]}
    await send_request("POST /v1/reports", {"post": reported_post})
    await send_request("POST /v1/labels", {"post_id": reported_post["id"], OFFENSIVE: True})
    suggestion = {
        "comment": {"text": RAID_TEXT},
        "attributeScores": {"TOXICITY": {"summaryScore": {"value": 1}}},
    }
    await send_request("POST /v1alpha1/comments:suggestscore", suggestion)
    records = [
        {
            "post": {"id": f"0002-seed-{index}", "text": text},
            "received_at": get_utc_now().isoformat(),
            "offset": index,
        }
        for index, text in enumerate(islice(feed, 100 * scale))
    ]
    await send_request("POST /v1/rescore", {"records": records}, "100 posts x10")
    await send_request("POST /login", {"secret": token})
    await send_request("POST /logout")


async def time_admin_routes(client, scale, round_index):
    send_request = client.send_request
    await send_request("POST /v1/erasures", {"post_id": f"0001-seed-{round_index}"}, "a post")
    author = f"author-{100 + round_index}"
    await send_request("POST /v1/erasures", {"author": author}, "an author of 20 posts x10")
    await send_request("POST /v1/discards", {"moderator": f"moderator-{round_index}"}, "50 labels x10")
    digits_to_letters = str.maketrans("0123456789", "abcdefghij")
    terms = [f"{round_index}{index:04}".translate(digits_to_letters) for index in range(500 * scale)]
    await send_request("PUT /v1/policy", {"policy": {"blocked": terms}}, "500 terms x10")
    restored = json.loads(await send_request("POST /v1/policy/restore", {"restore": 1}))
    await send_request(
        "PUT /console/policy", {"number": restored["number"], "policy": {"blocked": terms[:5]}}
    )
    await send_request("POST /v1/webhooks/{site}", {}, "rejected", expected_status="4", site="none")
    await send_request("PUT /v1/models/import", b"no archive", "rejected", expected_status="4")
    await send_request("POST /v1/models/rollback", variant="rejected", expected_status="4")
    await send_request("POST /v1/models/promote", {"version": "none"}, "rejected", expected_status="4")


async def time_all_routes(port, server_pid, token, bundle, scale, timed_texts, unused_texts):
    """Returns the pairs of wall and CPU seconds, by (route, variant)."""
    durations = defaultdict(list)

    async def connect_client():
        streams = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        return TimingClient(streams, token, durations, server_pid)

    client = await connect_client()
    await client.wait_for_learner()
    await client.classify_individually(unused_texts[:20], None)
    await client.classify_individually(timed_texts[:500], "1 client")
    clients = [await connect_client() for _ in range(CLIENT_COUNT)]
    await asyncio.gather(
        *(
            client.classify_individually(
                timed_texts[500 + index : 3000 : CLIENT_COUNT], f"{CLIENT_COUNT} clients"
            )
            for index, client in enumerate(clients)
        )
    )
    client, feed = await connect_client(), cycle(unused_texts[20:])
    for _ in range(ROUND_COUNT):
        await time_read_routes(client, scale, bundle)
    for _ in range(3):
        await time_scoring_routes(client, scale, feed)
    for name in ("jsonl", "csv"):
        await client.send_request("GET /v1/labels", variant=f"5,000 as {name} x10", query=f"?format={name}")
    for _ in range(ROUND_COUNT):
        await time_review_routes(client, scale, feed, token, bundle.manifest)
    for round_index in range(ROUND_COUNT):
        await time_admin_routes(client, scale, round_index)
    await client.send_request("POST /v1/models/retrain")
    return durations


def benchmark_server(scale, item_count, effort, timed_texts, warmup_texts):
    """Starts `serve` on a store of `item_count` items, and returns the result of `time_all_routes`."""
    bundle = Classifier().bundle
    with tempfile.TemporaryDirectory() as directory, closing(Store(Path(directory))) as store:
        store.run_transaction(populate_items, warmup_texts, item_count, bundle.manifest)
        store.run_transaction(populate_logs, bundle.manifest)
        store.run_transaction(populate_statistics, bundle.manifest)
        token = store.run_transaction(access.create_token, "benchmark", "admin", "benchmark")
        print(f"{item_count:,} items, {store.path.stat().st_size / 1e6:,.0f} MB", flush=True)
        options = ["--port", "0", "--data-dir", directory, "--effort", effort]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FLAGPOST_")}
        with subprocess.Popen(
            [sys.executable, "-m", "flagpost_stream", "serve", *options],
            env=environment | {"FLAGPOST_QUEUE_LIMIT": "1000000000", "FLAGPOST_RETRAIN_HOURS": "0"},
            stdout=subprocess.PIPE,
            text=True,
        ) as server:
            try:
                port = int(server.stdout.readline().rpartition(":")[2])
                unused_texts = warmup_texts[SEED_ITEM_COUNT:]
                return asyncio.run(
                    time_all_routes(port, server.pid, token, bundle, scale, timed_texts, unused_texts)
                )
            finally:
                server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_feed_argument(parser)
    parser.add_argument("--items", type=int, default=100_000, help="in the smaller store")
    parser.add_argument("--effort", choices=EFFORTS, default="balanced")
    arguments = parser.parse_args()
    timed_texts, warmup_texts = read_feed(arguments.files)
    base_durations, tenfold_durations = (
        benchmark_server(scale, arguments.items * scale, arguments.effort, timed_texts, warmup_texts)
        for scale in (1, 10)
    )
    print(
        f"{'milliseconds':68}{'calls':>6}{'median':>8}{'p99':>8}{'median':>9}{'p99':>8}{'growth':>7}{'CPU':>8}"
    )
    for (route, variant), durations in base_durations.items():
        base_median, base_p99 = 1000 * np.percentile(np.array(durations)[:, 0], [50, 99])
        wall_times, cpu_times = 1000 * np.array(tenfold_durations[route, variant]).T
        tenfold_median, tenfold_p99 = np.percentile(wall_times, [50, 99])
        name = f"{route}, {variant}" if variant else route
        print(
            f"{name:68}{len(durations):6,}{base_median:8.1f}{base_p99:8.1f}"
            f"{tenfold_median:9.1f}{tenfold_p99:8.1f}{tenfold_median / base_median:7.1f}"
            f"{np.median(cpu_times):8.1f}"
        )
    routes = {
        f"{method} {route.path}" for router in ROUTERS for route in router.routes for method in route.methods
    }
    if untimed_routes := routes - {route for route, _ in base_durations}:
        sys.exit(f"not timed: {', '.join(sorted(untimed_routes))}")


if __name__ == "__main__":
    main()
