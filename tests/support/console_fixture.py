"""A bundle with six categories, and drivers for one test's posts and for a console page."""

import uuid
from contextlib import closing
from unittest import mock

from playwright.sync_api import expect
from support import toy_bundle
from support.harness import wait_until
from support.toy_bundle import CLEAN_POSTS

from flagpost.manifest import Category
from flagpost_stream.store import access
from flagpost_stream.store.database import Store

TRIGGER_WORDS = {
    "offensive": "rubbish",
    "hate": "vermin",
    "insult": "moron",
    "threat": "stab",
    "profanity": "bollocks",
    "sexual": "nudes",
}
COOLDOWN_MS = 400
REFRESH_INTERVAL_MS = 3000


def write_six_category_bundle(directory):
    """Writes a toy bundle in which each of `TRIGGER_WORDS` gives a post its category."""
    names = tuple(TRIGGER_WORDS)
    with mock.patch.multiple(toy_bundle, TOY_CATEGORIES=names, TRIGGER_WORDS=TRIGGER_WORDS):
        toy_bundle.write_toy_bundle(directory)
        toy_bundle.write_toy_manifest(
            directory,
            [toy_bundle.build_toy_stage("screen", files={"weights": toy_bundle.SCREEN_FILE})],
            categories=[Category(name=name, implies_offensive=name != names[0]) for name in names],
        )
    return directory


def build_text(*categories, language="en", topic=""):
    """Returns a text with the labels `categories`. Texts with different `topic` values form no raid."""
    topic_words = [f"{topic}{suffix}" for suffix in ("ing", "ers", "ism")] if topic else []
    return " ".join([CLEAN_POSTS[language], *topic_words, *map(TRIGGER_WORDS.get, categories)])


class Site:
    """One test's posts on a shared server. Its unique `name` keeps their ids apart from other tests'."""

    def __init__(self, server):
        self.server = server
        self.name = uuid.uuid4().hex[:8]
        self.client = self._create_client()
        self._post_ids = set()

    def create_token(self, name, role):
        """Returns the secret of a new token whose name is `name` and the site's."""
        with closing(Store(self.server.flagpost.directory / "data")) as store:
            return store.run_transaction(access.create_token, f"{name}-{self.name}", role, "test")

    def send_request(self, method, path, body=None):
        return self.client.request(method, path, json=body).raise_for_status().json()

    def send_posts(self, *posts):
        self._post_ids.update(post["id"] for post in posts)
        self.send_request("POST", "/v1/posts", {"posts": [post | {"site": self.name} for post in posts]})

    def send_texts(self, **texts):
        self.send_posts(*({"id": post_id, "text": text} for post_id, text in texts.items()))

    def send_label(self, post_id, **fields):
        self._post_ids.add(post_id)
        self.send_request("POST", "/v1/labels", {"post_id": post_id, "site": self.name} | fields)

    def send_report(self, post, reason):
        self._post_ids.add(post["id"])
        self.send_request("POST", "/v1/reports", {"post": post | {"site": self.name}, "reason": reason})

    def list_decisions(self):
        decisions = self.send_request("GET", f"/v1/decisions?site={self.name}&limit=1000")["decisions"]
        return [decision for decision in decisions if decision["site"] == self.name]

    def list_outcomes(self):
        return [decision["outcome"] for decision in self.list_decisions()]

    def get_outcomes(self):
        """Returns the outcome of the latest decision, by post id."""
        return {decision["post_id"]: decision["outcome"] for decision in self.list_decisions()}

    def get_policy(self):
        return self.send_request("GET", "/v1/policy")["policy"]

    def replace_policy(self, **policy):
        return self.send_request("PUT", "/v1/policy", {"policy": policy})["number"]

    def wait_for_sample(self, community):
        """Waits until the policy preview's sample has posts of `community`."""
        body = {"policy": {}, "community": community}
        wait_until(lambda: self.send_request("POST", "/v1/policy/preview", body)["sample_size"])

    def close(self):
        """Erases the site's posts and resets the policy, which leaves the server empty for the next test."""
        for post_id in self._post_ids:
            self.send_request("POST", "/v1/erasures", {"post_id": post_id, "site": self.name})
        self.replace_policy()
        self.client.close()

    def _create_client(self):
        headers = {"Authorization": f"Bearer {self.create_token('client', 'admin')}"}
        return self.server.create_anonymous_client(headers=headers)


class ConsolePage:
    """A Playwright page whose clock is paused, so that timers fire only in this class's methods."""

    def __init__(self, page):
        self.page = page

    def __getattr__(self, name):
        return getattr(self.page, name)

    def open_path(self, path):
        response = self.page.goto(path)
        self.wait_until_idle()
        return response

    def advance_until(self, condition, step_ms):
        """Advances the page's clock by `step_ms` until `condition` is true."""
        wait_until(lambda: self.page.clock.run_for(step_ms) or condition(), timeout_seconds=30)

    def wait_until_idle(self):
        self.advance_until(lambda: not self.page.locator("main[aria-busy=true]").count(), COOLDOWN_MS)

    def poll_until_visible(self, locator):
        self.advance_until(locator.is_visible, REFRESH_INTERVAL_MS)
        self.wait_until_idle()

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait_until_idle()

    def click_button(self, name, scope=None):
        (scope or self.page).get_by_role("button", name=name).first.click()
        self.wait_until_idle()

    def click_link(self, locator):
        with self.page.expect_navigation():
            locator.click()
        self.wait_until_idle()

    def open_page(self, name):
        self.click_link(self.page.locator(".page-header").get_by_role("link", name=name))

    def select_filter(self, name, label):
        with self.page.expect_navigation():
            self.page.get_by_label(name, exact=True).select_option(label=label)
        self.wait_until_idle()

    def save_policy(self):
        self.click_button("Save the policy")
        self.assert_notification("The policy is saved")

    def drop_next_response(self, pattern):
        """Lets the server process the next request that matches `pattern`, then fails it in the browser."""
        self.page.route(pattern, lambda route: (route.fetch(), route.abort()), times=1)

    def assert_text(self, text):
        expect(self.page.locator("#text")).to_have_text(text)

    def assert_notification(self, text):
        expect(self.page.locator("#notification")).to_contain_text(text)
