"""A `serve` with the toy bundle that is connected to a mock Mastodon, a mock Discourse and a receiver."""

import re
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families
from support.harness import wait_until
from support.mock_platforms import (
    RECEIVER_SECRET,
    SITE_SECRET,
    SITE_TOKEN,
    MockDiscourse,
    MockMastodon,
    MockReceiver,
)
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, write_toy_bundle

CLEAN_TEXT = CLEAN_POSTS["en"]
OFFENSIVE_TEXT = f"{CLEAN_TEXT} {TRIGGER_WORDS['offensive']}"

CONFIG = """
[sites.social]
platform = "mastodon"
url = "{mastodon_url}"
secret_file = "site.secret"
token_file = "site.token"
actions.offensive = "hide"

[sites.forum]
platform = "discourse"
url = "{discourse_url}"
secret_file = "site.secret"
token_file = "site.token"
actions.offensive = "hide"
actions.spam = "report"

[sites.passive]
platform = "discourse"
url = "{discourse_url}"
secret_file = "site.secret"
token_file = "site.token"

[[webhooks]]
url = "{receiver_url}/hooks/path-credential"
secret_file = "receiver.secret"

# Nothing listens here.
[[webhooks]]
url = "{dead_url}"
secret_file = "receiver.secret"
events = ["decision"]
"""


def write_secret_files(directory):
    secrets = {"site.secret": SITE_SECRET, "site.token": SITE_TOKEN, "receiver.secret": RECEIVER_SECRET}
    for name, secret in secrets.items():
        (directory / name).write_text(f"{secret}\n")


class PlatformFixture:
    def __init__(self, flagpost):
        self.mastodon, self.discourse, self.receiver = (
            flagpost.exit_stack.enter_context(closing(mock_class()))
            for mock_class in (MockMastodon, MockDiscourse, MockReceiver)
        )
        with closing(MockReceiver()) as dead_receiver:
            urls = {"dead_url": dead_receiver.url, "receiver_url": self.receiver.url}
        config_path = flagpost.directory / "flagpost.toml"
        config_path.write_text(
            CONFIG.format(mastodon_url=self.mastodon.url, discourse_url=self.discourse.url, **urls)
        )
        write_secret_files(flagpost.directory)
        model_directory = write_toy_bundle(flagpost.directory / "toy")
        flagpost.settings |= {"config": config_path, "model": model_directory, "learn": False}
        self.server = flagpost.start_server(audit_per_hour=0)
        self.admin = self.server.create_client()
        self.anonymous_client = self.server.create_anonymous_client()

    def send_webhook(self, site, event, payload):
        mock = self.mastodon if site == "social" else self.discourse
        response = self.anonymous_client.post(f"/v1/webhooks/{site}", **mock.build_webhook(event, payload))
        assert response.status_code == 200, response.text

    def get_history(self, site, post):
        """Return what the store holds about `post`, or None."""
        response = self.admin.get(f"/v1/posts/{post['id']}", params={"site": site})
        return None if response.status_code == 404 else response.raise_for_status().json()

    def get_item(self, site, post):
        return (self.get_history(site, post) or {}).get("item")

    def judge_post(self, site, post, **categories):
        """Label the queued text of `post` as a moderator does, and return the label's id."""
        wait_until(lambda: self.get_item(site, post), 60)
        label = {"post_id": post["id"], "site": site}
        label_id = f"label-{len(self.get_history(site, post)['labels'])}-{post['id']}"
        self.send_label_event(label | {"id": label_id, "categories": categories})
        return label_id

    def review_next_item(self, choice):
        """Claim the next item in the console and judge it as `choice`. Return the review's id."""
        html = self.admin.post("/console/claims", json={}).text
        claim_token, item_id = (
            re.search(rf'data-{name}="([^"]+)"', html)[1] for name in ("claim-token", "item-id")
        )
        body = {"item_id": int(item_id), "choice": choice}
        response = self.admin.post(f"/console/claims/{claim_token}/judge", json=body).raise_for_status()
        self.wait_until_delivered()
        return response.json()["review_id"]

    def send_label_event(self, event):
        response = self.admin.post("/v1/labels", json=event)
        assert response.is_success, response.text
        self.wait_until_delivered()

    def undo_label(self, label_id):
        self.send_label_event({"retracts": label_id})

    def get_metrics(self, name):
        """Return the values of the metric `name` by receiver."""
        families = text_string_to_metric_families(self.admin.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return {sample.labels["receiver"]: sample.value for sample in samples}

    def wait_until_delivered(self):
        """Wait until only the dead receiver has pending deliveries."""

        def is_delivered():
            pending_counts = self.get_metrics("flagpost_webhook_pending")
            return not any(count for name, count in pending_counts.items() if "webhook 2" not in name)

        wait_until(is_delivered, 60)
