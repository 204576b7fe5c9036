"""The console in Chromium. The tests share one browser and, unless they need another bundle, one `serve`."""

import re
import shutil
import time
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect, sync_playwright
from support.console_fixture import (
    REFRESH_INTERVAL_MS,
    TRIGGER_WORDS,
    ConsolePage,
    Site,
    build_text,
    write_six_category_bundle,
)
from support.harness import HARMLESS, INSULT, FlagpostCommand
from support.toy_bundle import CLEAN_POSTS, UNSUPPORTED_POST, write_toy_bundle
from support.toy_bundle import TRIGGER_WORDS as TOY_TRIGGER_WORDS

from flagpost import Policy, Span
from flagpost_stream.server.console.formatting import highlight_spans
from flagpost_stream.store import policies
from flagpost_stream.store.database import Store

FIRST, SECOND, THIRD = (build_text("insult", topic=topic) for topic in ("garden", "market", "travel"))
GERMAN_INSULT = build_text("insult", language="de")
RAID_TEXT = f"{build_text('insult')} delete your account and never come back"
MARKUP = f'<img src=x onerror="document.title=1"><script>document.title=1</script> {FIRST}'
SPANISH_SPAM = f"{CLEAN_POSTS['es']} {TOY_TRIGGER_WORDS['spam']}"
PAGE_PATHS = (
    "/",
    "/queue",
    "/history",
    "/dashboard",
    "/dashboard?period=month",
    "/policy",
    "/models",
    "/activity",
)

# Returns the lowest WCAG contrast ratio of the visible key hints, including their ancestors' opacity.
MIN_CONTRAST_SCRIPT = """() => {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  const getLuminance = (colours, alpha) => {
    for (const [index, colour] of colours.entries()) {
      Object.assign(context, { fillStyle: colour, globalAlpha: index === colours.length - 1 ? alpha : 1 });
      context.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...context.getImageData(0, 0, 1, 1).data].map(
      (value) => (value <= 10 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const hints = [...document.querySelectorAll("kbd")].filter((hint) => !hint.closest(":disabled"));
  return Math.min(...hints.filter((hint) => hint.checkVisibility()).map((hint) => {
    const styles = [];
    for (let node = hint; node; node = node.parentElement) styles.unshift(getComputedStyle(node));
    const backgrounds = styles.map((style) => style.backgroundColor);
    const opacity = styles.reduce((product, style) => product * style.opacity, 1);
    const ratio = getLuminance([...backgrounds, styles.at(-1).color], opacity) / getLuminance(backgrounds, 1);
    return Math.max(ratio, 1 / ratio);
  }));
}"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(require):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require([] if chromium else ["Chromium"])
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("console")
    with closing(FlagpostCommand(directory, data_dir="data")) as command:
        bundle = write_six_category_bundle(directory / "bundle")
        yield command.start_server(audit_per_hour=0, learn=False, model=bundle)


@pytest.fixture
def site(server):
    with closing(Site(server)) as site:
        yield site


@pytest.fixture
def open_session(browser, site):
    """A factory of pages in new sessions. A script error or a cross-origin request fails the test."""
    errors, url = [], site.server.url

    def create_page(secret):
        context = contexts.enter_context(browser.new_context(base_url=url))
        context.on("weberror", lambda web_error: errors.append(web_error.error))
        context.on(
            "console", lambda message: "Content Security" in message.text and errors.append(message.text)
        )
        context.on(
            "request", lambda request: request.url.startswith((url, "data:")) or errors.append(request.url)
        )
        context.clock.pause_at(time.time())
        # The clock advances while a request is in flight, which must not time it out.
        context.add_init_script("AbortSignal.timeout = () => undefined")
        if secret:
            assert context.request.post(
                "/login", data={"secret": secret}, headers={"X-Flagpost-Console": "1"}
            ).ok
        return ConsolePage(context.new_page())

    with ExitStack() as contexts:
        yield create_page
    assert not errors


@pytest.fixture
def page(open_session, site):
    return open_session(site.create_token("ada", "admin"))


@pytest.fixture
def colleague_page(open_session, site):
    return open_session(site.create_token("bob", "moderator"))


def get_variant(page, text):
    return page.locator(".variants li", has_text=text)


def get_threshold_input(page, name):
    return page.get_by_label(f"{name} threshold", exact=True)


def add_community(page, name):
    page.get_by_label("Community name").fill(name)
    page.click_button("Add")


class TestDecisions:
    def test_moderator_resolves_by_keyboard_then_undoes_and_changes_a_decision(self, page, site):
        site.send_texts(a=FIRST, b=SECOND, c=THIRD)
        page.open_path("/")
        expect(page.locator("#text mark").first).to_be_visible()
        for key, displayed_text in zip("fuhso", (FIRST, SECOND, FIRST, SECOND, THIRD), strict=True):
            page.assert_text(displayed_text)
            page.press_keys(key)
        expect(page.get_by_text("Nothing for you just now")).to_be_visible()
        assert site.list_outcomes() == ["fine", "undone", "hate", "offensive"]

        page.open_page("History")
        page.click_button("Fine", page.locator(".row").first)
        expect(page.locator(".row.changed")).to_have_count(1)
        assert site.get_outcomes() == {"a": "hate", "c": "fine"}

    def test_digits_choose_fine_and_then_the_categories_in_manifest_order(self, page, site):
        site.send_texts(a=FIRST)
        page.open_path("/")
        expect(page.locator(".guide")).to_contain_text("Hate attacks people for a protected trait.")
        for key, outcome in {"1": "fine", "2": "offensive", "3": "hate", "5": "offensive"}.items():
            page.press_keys(key)
            expect(page.get_by_text("The queue is clear")).to_be_visible()
            assert site.get_outcomes() == {"a": outcome}
            page.click_button("Undo")
        assert site.list_decisions()[-2]["categories"] == {"offensive": True, "threat": True}

    def test_several_categories_and_a_note_make_one_decision(self, page, site):
        site.send_texts(a=FIRST, b=SECOND)
        page.open_path("/")
        page.press_keys("Shift+Digit4", "Shift+Digit5", "Shift+Digit6", "Shift+Digit6", "n")
        page.keyboard.type("1st offence")
        page.press_keys("Enter")
        assert not site.list_decisions()
        page.press_keys("Enter")
        page.assert_text(SECOND)
        page.get_by_label("Also sexual").check()
        page.click_button("Profanity")
        assert [(decision["categories"], decision["note"]) for decision in site.list_decisions()] == [
            ({"offensive": True, "insult": True, "threat": True}, "1st offence"),
            ({"offensive": True, "profanity": True, "sexual": True}, None),
        ]

        page.open_page("History")
        row = page.locator(".row", has_text="Note: 1st offence")
        page.click_button("Change to…", row)
        row.get_by_label("Also hate").check()
        row.get_by_label("Note").fill("on appeal")
        page.click_button("Insult", row)
        decision = site.list_decisions()[-1]
        assert (decision["outcome"], decision["categories"]["insult"], decision["note"]) == (
            "hate",
            True,
            "on appeal",
        )

    @pytest.mark.parametrize("device", ["keyboard", "mouse"])
    def test_double_press_makes_one_decision(self, page, site, device):
        site.send_texts(a=FIRST, b=SECOND)
        page.open_path("/")
        hate_button = page.get_by_role("button", name="Hate")
        press = (lambda: page.keyboard.press("h")) if device == "keyboard" else hate_button.click
        press()
        page.assert_text(SECOND)
        page.clock.run_for(200)
        press()
        page.wait_until_idle()
        assert site.get_outcomes() == {"a": "hate"}

    def test_slow_double_click_makes_one_decision(self, page, site):
        site.send_texts(a=FIRST, b=SECOND)
        page.open_path("/")
        page.click_button("Hate")
        page.get_by_role("button", name="Hate").dispatch_event("click", {"detail": 2})
        page.wait_until_idle()
        assert site.get_outcomes() == {"a": "hate"}

    def test_post_that_has_just_arrived_is_not_judged_unseen(self, page, site):
        page.open_path("/")
        site.send_texts(a=FIRST)
        while not page.locator("#text").count():
            page.clock.run_for(100)
        page.press_keys("f")
        assert not site.list_decisions()

    def test_undo_after_a_network_failure_undoes_the_last_decision(self, page, site):
        site.send_texts(a=FIRST, b=SECOND)
        page.open_path("/")
        page.press_keys("f", "f")
        page.context.set_offline(True)
        page.press_keys("u")
        page.assert_notification("The server cannot be reached.")
        page.context.set_offline(False)
        page.press_keys("u")
        page.assert_text(SECOND)
        assert site.get_outcomes() == {"a": "fine", "b": "undone"}

    def test_retry_after_a_lost_response_makes_one_decision_and_one_undo(self, page, site):
        site.send_texts(a=FIRST, b=SECOND, c=THIRD)
        page.open_path("/")
        page.press_keys("f")
        page.drop_next_response("**/judge")
        page.keyboard.press("h")
        page.assert_notification("Choose again to retry.")
        page.assert_text(SECOND)
        page.clock.run_for(400)
        page.press_keys("h")
        page.assert_text(THIRD)
        page.drop_next_response("**/undo")
        page.press_keys("u", "u")
        page.assert_notification("already been undone")
        assert site.list_outcomes() == ["fine", "hate", "undone"]

    def test_item_whose_claim_response_is_lost_is_shown_at_the_next_poll(self, page, site):
        site.send_texts(a=FIRST, b=SECOND)
        page.open_path("/")
        page.drop_next_response("**/claims")
        page.press_keys("f")
        page.poll_until_visible(page.locator("#text", has_text=SECOND))

    def test_undo_survives_a_reload(self, page, site):
        site.send_texts(a=FIRST, b=SECOND)
        page.open_path("/")
        page.press_keys("f")
        page.open_path("/")
        page.assert_text(SECOND)
        page.press_keys("u")
        page.assert_text(FIRST)

    def test_undo_of_a_decision_that_a_colleague_changed_says_that_nothing_changed(self, page, site):
        site.send_texts(a=FIRST)
        page.open_path("/")
        page.press_keys("f")
        site.send_label("a", hate=True)
        page.press_keys("u")
        page.assert_notification("nothing changed")
        assert site.list_outcomes() == ["fine", "hate"]

    @pytest.mark.parametrize("change", [{"text": THIRD}, {"deleted": True}], ids=["edit", "deletion"])
    def test_change_of_the_displayed_post_is_announced_without_a_key_press(self, page, site, change):
        site.send_texts(a=FIRST)
        page.open_path("/")
        site.send_posts({"id": "a"} | change, {"id": "b", "text": build_text("threat")})
        page.poll_until_visible(page.get_by_text("This post has been edited or deleted."))
        page.press_keys("f")
        assert "fine" not in site.list_outcomes()
        page.press_keys("Enter")
        page.assert_text(build_text("threat"))

    def test_automatic_decision_is_shown_and_reversed_with_one_key(self, page, site):
        site.replace_policy(auto_hide_thresholds={"threat": 0.9})
        site.send_texts(a=FIRST, b=build_text("threat"))
        page.open_path("/queue")
        page.select_filter("Origin", "Hidden automatically")
        expect(page.locator(".row")).to_contain_text(["Hidden"])
        page.open_page("Review")
        expect(page.locator(".claim")).to_contain_text("Hidden automatically")
        page.press_keys("f")
        decisions = [(decision["outcome"], decision["is_automatic"]) for decision in site.list_decisions()]
        assert decisions == [("offensive", True), ("fine", False)]


class TestItem:
    def test_item_shows_categories_parent_date_link_and_earlier_decisions_on_its_author(self, page, site):
        site.send_posts({"id": "earlier", "text": SECOND, "author": "troll"})
        site.send_label("earlier", hate=True, note="first warning")
        context_fields = {
            "author": "troll",
            "created_at": "2019-03-04T11:30:00+01:00",
            "url": "https://forum.example/t/1",
            "parent_post": {"author": "victim", "text": HARMLESS},
        }
        site.send_posts({"id": "a", "text": build_text("insult", "threat")} | context_fields)
        page.open_path("/")
        expect(page.locator(".claim header .category")).to_have_text(["Offensive", "Insult", "Threat"])
        expect(page.locator(".parent-post")).to_have_text(f"In reply to victim {HARMLESS}")
        expect(page.locator(".byline")).to_contain_text("Posted 2019-03-04 10:30 UTC")
        expect(page.get_by_text("Open the original")).to_have_attribute("href", context_fields["url"])
        expect(page.locator("#author-history")).to_contain_text(
            re.compile(rf"1 hate.*{SECOND}.*first warning", re.S)
        )

    @pytest.mark.parametrize(
        "padding", ["\n" * 60, f"{CLEAN_POSTS['en']} " * 40], ids=["line breaks", "words"]
    )
    def test_marked_words_of_a_long_post_are_in_view_and_announced(self, page, site, padding):
        site.send_texts(a=f"{CLEAN_POSTS['en']} {padding}{TRIGGER_WORDS['offensive']}")
        page.open_path("/")
        expect(page.locator("#text mark").first).to_be_in_viewport()
        expect(page.locator("#overflow-notice")).to_contain_text(
            re.compile(r"Long post.*Marked: .*rubbish", re.S)
        )

    def test_highlight_does_not_split_an_emoji_sequence(self):
        emoji = "🙅🏿‍♀️"
        segments = highlight_spans(f"a {emoji} b", [Span(3, 4, 1.0)])
        assert list(segments) == [("a ", False), (emoji, True), (" b", False)]

    def test_markup_in_a_post_is_displayed_as_text_on_every_page(self, page, site):
        post = dict.fromkeys(("id", "text", "author", "community"), MARKUP) | {
            "url": "javascript:document.title=1",
            "created_at": "<img src=x>",
            "parent_post": {"text": MARKUP, "author": MARKUP},
        }
        site.replace_policy(communities={MARKUP: {"ignored_categories": []}})
        site.send_report(post, MARKUP)

        def assert_markup_is_escaped(selector=".user-text"):
            expect(page.locator(selector).first).to_have_text(MARKUP)
            expect(page.locator("main :is(img, script, [href^=javascript])")).to_have_count(0)
            assert page.title().endswith("flagpost")

        page.open_path(f"/queue?search={MARKUP}")
        assert_markup_is_escaped()
        page.click_link(page.locator(".row"))
        expect(page.locator("#text mark").first).to_be_visible()
        assert_markup_is_escaped()
        page.get_by_label("Note").fill(MARKUP)
        page.click_button("Offensive")
        page.open_path("/history")
        assert_markup_is_escaped()
        page.open_path("/policy")
        assert_markup_is_escaped("#scopes :last-child")

    def test_key_hints_have_a_contrast_of_4_5_in_both_colour_schemes(self, page, site):
        site.send_texts(a=FIRST)
        page.open_path("/")
        page.press_keys("Shift+Digit4")
        for color_scheme in ("light", "dark"):
            page.emulate_media(color_scheme=color_scheme)
            assert 4.5 <= page.evaluate(MIN_CONTRAST_SCRIPT) <= 21


class TestRaids:
    def test_unticked_wording_stays_open_also_after_an_undo(self, page, site):
        copies = {f"copy-{index}": f"@user{index} {RAID_TEXT}{'!' * index}" for index in range(20)}
        site.send_texts(**copies, longer=f"{RAID_TEXT} again", quoted=f"quote: {RAID_TEXT}")
        page.open_path("/queue?search=copy-0")
        page.click_link(page.locator(".row"))
        expect(page.get_by_text("Raid of 22")).to_be_visible()
        get_variant(page, "quote:").get_by_role("checkbox").uncheck()
        expect(page.get_by_text("Settles 21 posts")).to_be_visible()
        page.press_keys("f", "u")
        expect(get_variant(page, "quote:").get_by_role("checkbox")).not_to_be_checked()
        page.press_keys("o")
        page.assert_text(f"quote: {RAID_TEXT}")
        assert site.get_outcomes() == dict.fromkeys([*copies, "longer"], "offensive")

    def test_report_of_a_copy_is_shown_and_the_first_wording_can_be_unticked(self, page, site):
        site.send_texts(first=f"{RAID_TEXT} stab", copy=f"{RAID_TEXT} again")
        site.send_report({"id": "copy", "text": f"{RAID_TEXT} again"}, "aimed at my child")
        page.open_path("/")
        expect(get_variant(page, "again")).to_contain_text(re.compile(r"Reported once\s+aimed at my child"))
        get_variant(page, "The wording above").get_by_role("checkbox").uncheck()
        page.press_keys("o")
        assert site.get_outcomes() == {"copy": "offensive"}

    def test_all_of_13_wordings_are_listed_and_announced(self, page, site):
        site.send_texts(first=RAID_TEXT, **{letter: f"{RAID_TEXT} word{letter}" for letter in "abcdefghijkl"})
        page.open_path("/")
        expect(page.get_by_text("Raid of 13, in 13 wordings")).to_be_in_viewport()
        expect(page.get_by_text("Settles 13 posts")).to_be_in_viewport()
        expect(page.locator(".variants li")).to_have_count(13)

    def test_blurred_text_is_revealed_by_key_or_click_which_unticks_nothing(self, page, site):
        site.send_texts(a=RAID_TEXT, b=f"{RAID_TEXT} again")
        page.open_path("/queue")
        page.get_by_label("Blur text").check()
        page.open_page("Review")
        wording = get_variant(page, "again").locator(".user-text")
        expect(wording).to_have_css("filter", re.compile("blur"))
        wording.click()
        expect(wording).to_have_css("filter", "none")
        expect(get_variant(page, "again").get_by_role("checkbox")).to_be_checked()
        expect(page.locator("#text")).to_have_css("filter", re.compile("blur"))
        page.press_keys("r")
        expect(page.locator("#text")).to_have_css("filter", "none")


class TestQueue:
    def test_row_that_is_taken_or_decided_opens_a_notice(self, page, colleague_page, site):
        site.send_texts(a=FIRST, b=SECOND, c=THIRD)
        colleague_page.open_path("/")
        page.open_path("/queue")
        site.send_label("b", offensive=True)
        for text, reason in {SECOND: "was decided", FIRST: "taken by another moderator"}.items():
            page.click_link(page.locator(".row", has_text=text))
            page.clock.run_for(REFRESH_INTERVAL_MS)
            expect(page.locator("#claim")).to_contain_text(reason)
            if text == SECOND:
                page.open_path("/queue")
        page.press_keys("Enter")
        page.assert_text(THIRD)

    def test_language_filter_outlasts_navigation_and_login(self, open_session, site):
        site.send_texts(english=build_text("threat"), german=GERMAN_INSULT)
        secret = site.create_token("ada", "moderator")
        page = open_session(secret)
        page.open_path("/")
        page.select_filter("Language", "German")
        page.open_page("History")
        page.open_page("Queue")
        expect(page.locator(".excerpt")).to_have_text([GERMAN_INSULT])
        page.click_link(page.locator(".row"))
        page.press_keys("o")
        expect(page.get_by_text("Nothing for you just now")).to_be_visible()
        page = open_session(secret)
        page.open_path("/")
        expect(page.get_by_label("Language")).to_have_value("de")
        expect(page.get_by_text("Nothing for you just now")).to_be_visible()

    def test_raid_settles_no_copy_outside_the_language_filter(self, page, site):
        site.send_posts(*({"id": lang, "lang": lang, "text": "weather heute moron"} for lang in ("en", "de")))
        page.open_path("/?language=de")
        page.press_keys("o")
        assert site.get_outcomes() == {"de": "offensive"}

    def test_category_and_community_filter_the_rows_and_the_totals(self, page, site):
        site.send_posts(
            {"id": "a", "text": FIRST, "community": "gaming"},
            {"id": "b", "text": build_text("threat", topic="market"), "community": "gaming"},
            {"id": "c", "text": build_text("threat", topic="travel"), "community": "news"},
        )
        page.open_path("/queue")
        expect(page.locator(".row-start")).to_contain_text(["Likely threat", "Likely threat", "High"])
        page.select_filter("Category", "Threat")
        expect(page.locator("#totals")).to_contain_text(re.compile(r"2 likely threat.*0 high", re.S))
        page.select_filter("Community", "news")
        expect(page.locator("#totals")).to_contain_text("1 likely threat")
        page.open_page("Review")
        page.assert_text(build_text("threat", topic="travel"))
        page.open_page("Queue")
        page.click_link(page.get_by_role("button", name="Clear"))
        expect(page.locator(".row")).to_have_count(3)

    def test_search_finds_an_author_in_any_case_and_with_an_at_sign(self, page, site):
        site.send_posts({"id": "a", "text": FIRST, "author": "TrollKing"}, {"id": "b", "text": SECOND})
        page.open_path("/queue")
        for query in ("trollking", "@TrollKing"):
            page.get_by_label("Search").fill(query)
            with page.expect_navigation():
                page.keyboard.press("Enter")
            expect(page.locator(".excerpt")).to_have_text([FIRST])

    def test_second_tab_does_not_release_the_item_of_the_first(self, page, colleague_page, site):
        site.send_texts(a=FIRST, b=SECOND, c=THIRD)
        for tab, text in (
            (page, FIRST),
            (ConsolePage(page.context.new_page()), SECOND),
            (colleague_page, THIRD),
        ):
            tab.open_path("/")
            tab.assert_text(text)
        page.press_keys("f")
        assert site.get_outcomes() == {"a": "fine"}

    def test_leaving_releases_the_claim_and_a_refresh_keeps_focus_and_revealed_text(self, page, site):
        site.send_texts(a=FIRST)
        page.open_path("/")
        page.assert_text(FIRST)
        page.open_page("Queue")
        page.get_by_label("Blur text").check()
        row = page.locator(".row", has_text=FIRST)
        row.locator(".user-text").click()
        row.focus()
        page.mouse.move(0, 0)
        site.send_texts(b=build_text("threat"))
        page.advance_until(
            lambda: page.locator(".row").count() == 2 and not page.get_by_text("In review").count(),
            REFRESH_INTERVAL_MS,
        )
        expect(row).to_be_focused()
        expect(row.locator(".user-text")).to_have_css("filter", "none")


class TestHistory:
    def test_double_click_changes_one_decision(self, page, site):
        site.send_texts(a=FIRST, b=SECOND)
        for post_id in "ab":
            site.send_label(post_id, hate=True)
        page.open_path("/history")
        page.locator(".row", has_text=FIRST).get_by_role("button", name="Fine").click()
        expect(page.locator(".row.changed")).to_have_count(1)
        page.clock.run_for(200)
        page.locator(".row", has_text=SECOND).get_by_role("button", name="Fine").click()
        page.wait_until_idle()
        assert site.get_outcomes() == {"a": "fine", "b": "hate"}

    def test_change_of_a_deleted_post_says_that_nothing_changed(self, page, site):
        site.send_texts(a=FIRST)
        site.send_label("a", hate=True)
        page.open_path("/history")
        site.send_posts({"id": "a", "deleted": True})
        page.click_button("Fine")
        page.assert_notification("nothing changed")
        assert "fine" not in site.list_outcomes()

    def test_row_shows_the_whole_text_its_author_its_id_and_who_undid_it(self, page, site):
        text = f"{CLEAN_POSTS['en']} " * 20 + FIRST
        site.send_posts({"id": "post-7", "text": text, "author": "TrollKing"})
        site.send_label("post-7", hate=True)
        page.open_path("/history")
        page.get_by_text("The whole text").click()
        page.click_button("Undo")
        expect(page.locator(".row")).to_contain_text(
            re.compile(r"By TrollKing\s*Post post-7.*Undone by ada", re.S)
        )
        expect(page.locator(".whole-text")).to_be_visible()
        expect(page.locator(".whole-text")).to_have_text(text)


class TestPages:
    def test_forbidden_and_unknown_addresses_get_a_page(self, colleague_page):
        for path, status, title in (
            ("/activity", 403, "Your role cannot"),
            ("/missing", 404, "no such page"),
        ):
            assert colleague_page.open_path(path).status == status
            expect(colleague_page.locator("h1")).to_contain_text(title)

    def test_link_from_another_site_opens_its_page(self, page, server):
        page.goto(f'data:text/html,<a href="{server.url}/history?mine=true">link</a>')
        page.click_link(page.get_by_text("link"))
        expect(page.page).to_have_url(f"{server.url}/history?mine=true")

    @pytest.mark.parametrize(
        ("path", "expected_path"),
        [("/history?mine=true", "/history?mine=true"), ("/login?next=//localhost:1/", "/")],
    )
    def test_login_returns_to_the_requested_page_of_this_origin(
        self, open_session, site, path, expected_path
    ):
        page = open_session(None)
        page.open_path(path)
        page.get_by_label("Your token").fill(site.create_token("ada", "moderator"))
        page.keyboard.press("Enter")
        expect(page.page).to_have_url(site.server.url + expected_path)

    def test_dashboard_gives_volume_and_precision_per_category(self, page, site):
        # No other test flags this category.
        site.send_texts(
            **{topic: build_text("sexual", topic=topic) for topic in ("garden", "market", "travel")}
        )
        site.send_label("garden", categories={"sexual": True})
        site.send_label("market", offensive=False)
        page.open_path("/dashboard")
        expect(page.locator("#categories tbody th")).to_have_text(
            [name.capitalize() for name in TRIGGER_WORDS]
        )
        expect(page.locator("#categories tr", has_text="Sexual")).to_have_text(
            re.compile(r"Sexual\s+3\s+50%")
        )
        expect(page.get_by_text("under the time it arrived")).to_be_visible()

    def test_text_is_not_covered_by_the_actions_on_a_phone(self, page, site):
        site.send_posts({"id": "a", "text": RAID_TEXT, "parent_post": {"text": HARMLESS * 9}})
        page.set_viewport_size({"width": 360, "height": 600})
        page.open_path("/")
        text_box = page.locator("#text").bounding_box()
        assert 0 <= text_box["y"] <= page.locator(".actions").bounding_box()["y"] - text_box["height"]

    def test_every_page_fits_a_360_pixel_viewport(self, page, site):
        long_fields = {"author": "a" * 300, "community": "c" * 300, "parent_post": {"text": "p" * 900}}
        site.replace_policy(communities={"c" * 300: {"blocked": ["b" * 200]}})
        site.send_posts(
            {"id": "x" * 500, "text": f"{FIRST} {'a' * 3000}"} | long_fields,
            {"id": "judged", "text": RAID_TEXT} | long_fields,
        )
        site.send_label("judged", hate=True, moderator="m" * 300, note="n" * 300)
        page.set_viewport_size({"width": 360, "height": 740})
        for path in PAGE_PATHS:
            assert page.open_path(path).ok
            expect(page.locator("main .card").first).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


class TestPolicy:
    def test_community_preview_equals_what_its_saved_policy_flags(self, page, site):
        categories = ((), ("offensive",), ("hate",), ("profanity",))
        texts = [build_text(*names, language="de") for names in categories]
        site.send_posts(*({"id": text, "text": text, "community": site.name} for text in texts))
        site.wait_for_sample(site.name)
        page.open_path("/policy")
        expect(page.get_by_text("terms are left out")).to_be_visible()
        add_community(page, site.name)
        flag_rate = page.locator("[data-language=de] output")
        expect(flag_rate).to_have_text("Flags 75.0% of posts.")
        get_threshold_input(page, "German offensive").fill("1")
        expect(flag_rate).to_have_text("Flags 50.0% of posts, against 75.0% now.")
        page.get_by_label("Ignore profanity").check()
        expect(flag_rate).to_have_text("Flags 25.0% of posts, against 75.0% now.")
        page.save_policy()
        expect(flag_rate).to_have_text("Flags 25.0% of posts.")

        for community, expected_count in {site.name: 1, None: 3}.items():
            response = site.send_request("POST", "/v1/classify", {"texts": texts, "community": community})
            assert sum(verdict["flagged"] for verdict in response["verdicts"]) == expected_count

    def test_community_inherits_terms_until_they_are_edited_and_can_be_removed(self, page, site):
        site.replace_policy(blocked=["zorblat"])
        page.open_path("/policy")
        add_community(page, "__proto__")
        expect(page.get_by_label("Blocked terms")).to_have_value("zorblat")
        page.get_by_label("Allowed terms").fill("noob")
        page.get_by_label("Blocked terms").fill("")
        page.click_button("Use the default")
        page.save_policy()
        overrides = site.get_policy()["communities"]["__proto__"]
        assert (overrides["blocked"], overrides["allowed"], site.get_policy()["allowed"]) == (
            None,
            ["noob"],
            [],
        )
        page.click_button("Remove its policy")
        page.save_policy()
        assert site.get_policy()["communities"] == {}

    def test_arrow_keys_step_a_threshold_by_0_01_and_reset_keeps_other_keys(self, page, site):
        site.replace_policy(
            thresholds={"en": {"offensive": 0.437}}, communities={"gaming": {"blocked": ["zorblat"]}}
        )
        saved_policy = site.get_policy()
        page.open_path("/policy")
        threshold_input = get_threshold_input(page, "English offensive")
        for key, expected_value in (("ArrowUp", "0.447"), ("ArrowUp", "0.457"), ("ArrowDown", "0.447")):
            threshold_input.press(key)
            expect(threshold_input).to_have_value(expected_value)
        page.save_policy()
        assert site.get_policy()["thresholds"] == {"en": {"offensive": 0.447}}
        page.click_button("Reset")
        expect(threshold_input).to_have_value("0.5")
        page.save_policy()
        assert site.get_policy() == saved_policy | {"thresholds": {}}

    def test_term_of_another_admin_survives_back_and_a_stale_page_conflicts(self, page, site):
        page.open_path("/policy")
        page.get_by_label("Blocked terms").fill("mine")
        page.save_policy()
        page.open_page("Queue")
        site.replace_policy(blocked=["mine", "theirs"])
        page.go_back()
        page.click_button("Save the policy")
        assert site.get_policy()["blocked"] == ["mine", "theirs"]

        site.replace_policy(blocked=["newer"])
        page.get_by_label("Blocked terms").fill("stale")
        page.click_button("Save the policy")
        expect(page.locator("#policy-error")).to_contain_text("another admin has changed the policy")
        expect(page.get_by_label("Blocked terms")).to_have_value("stale")
        assert site.get_policy()["blocked"] == ["newer"]

    def test_double_click_and_a_retry_after_a_lost_response_save_without_a_conflict(self, page, site):
        page.open_path("/policy")
        page.get_by_label("Blocked terms").fill("zorblat")
        page.get_by_role("button", name="Save the policy").dblclick()
        page.wait_until_idle()
        page.assert_notification("The policy is saved")
        expect(page.locator("#policy-error")).to_be_hidden()

        page.get_by_label("Blocked terms").fill("quaxmire")
        page.drop_next_response("**/console/policy")
        page.click_button("Save the policy")
        expect(page.locator("#policy-error")).to_contain_text("cannot be reached")
        page.click_button("Save the policy")
        expect(page.locator("#policy-error")).to_be_hidden()
        page.open_page("Activity")
        expect(page.locator(".row").first).to_contain_text(re.compile(r"quaxmire.*zorblat"))

    def test_leaving_with_unsaved_edits_asks_first(self, page):
        page.open_path("/policy")
        page.get_by_label("Blocked terms").fill("zorblat")
        page.on("dialog", lambda dialog: dialog.dismiss())
        with page.expect_event("dialog") as dialog_event:
            page.get_by_role("link", name="History").click(no_wait_after=True)
        assert dialog_event.value.type == "beforeunload"
        expect(page.get_by_label("Blocked terms")).to_have_value("zorblat")

    def test_invalid_term_gets_a_message_that_names_it(self, page, site):
        page.open_path("/policy")
        page.get_by_label("Allowed terms").fill("noob")
        for term, expected_text in {"a, b": "'a, b'", "noob": "'noob'", "z" * 201: "200"}.items():
            page.get_by_label("Blocked terms").fill(f"zorblat\n{term}")
            page.click_button("Save the policy")
            expect(page.locator("#policy-error")).to_contain_text(expected_text)
            expect(page.locator("#policy-error")).not_to_contain_text(
                re.compile(r"policy\.|\[\d]|String should")
            )
        assert site.get_policy()["blocked"] == []

    def test_admin_restores_an_earlier_policy_which_a_moderator_only_reads(self, page, colleague_page, site):
        number = site.replace_policy(blocked=["zorblat"])
        site.replace_policy(blocked=["quaxmire"])
        colleague_page.open_path("/policy")
        expect(colleague_page.get_by_label("Blocked terms")).to_be_disabled()
        expect(colleague_page.get_by_role("button", name="Restore")).to_have_count(0)
        page.open_path("/policy")
        page.on("dialog", lambda dialog: dialog.accept())
        page.click_button("Restore", page.locator(f"#policy-{number}"))
        expect(page.get_by_label("Blocked terms")).to_have_value("zorblat")
        expect(page.locator("#policy-versions .row").first).to_contain_text(
            re.compile(r"ada.*In force", re.S)
        )
        assert site.get_policy()["blocked"] == ["zorblat"]

    def test_auto_hide_setting_shows_how_many_reviewed_posts_it_would_hide_wrongly(self, page, site):
        site.send_texts(a=build_text("threat"), b=build_text("threat", topic="market"), c=FIRST)
        for post_id, is_offensive in {"a": True, "b": False, "c": False}.items():
            site.send_label(post_id, offensive=is_offensive)
        page.open_path("/policy")
        page.get_by_label("Auto-hide threat at").fill("0.9")
        expect(page.locator(".category-rule[data-category=threat]")).to_contain_text(
            "Would have hidden 2 of 3 reviewed posts, 1 wrongly."
        )
        page.save_policy()
        assert site.get_policy()["auto_hide_thresholds"] == {"threat": 0.9}

    def test_review_action_queues_posts_in_other_languages(self, page, site):
        page.open_path("/policy")
        page.get_by_label("Posts in a language that").select_option(label="Queue all for review")
        page.save_policy()
        site.send_texts(a=UNSUPPORTED_POST)
        page.open_page("Review")
        page.assert_text(UNSUPPORTED_POST)
        expect(page.locator(".claim")).to_contain_text("The model did not score this post.")


class TestDefaultBundle:
    @pytest.fixture
    def server(self, flagpost):
        return flagpost.start_server(audit_per_hour=0, data_dir="data")

    def test_login_link_review_and_models_page(self, open_session, site):
        page = open_session(None)
        page.goto(site.server.flagpost("tokens", "link", "owner", data_dir="data").stdout.strip())
        expect(page.get_by_text("The queue is clear")).to_be_visible()
        site.send_label("a", text=HARMLESS, offensive=True)
        site.send_texts(b=INSULT)
        page.poll_until_visible(page.locator("#text mark").first)

        page.open_page("Models")
        page.poll_until_visible(page.get_by_text("Wrong on 100% lately"))
        expect(page.locator("#bundles .row")).to_contain_text("Live")
        page.click_button("Retrain now")
        page.assert_notification("at least 400 labels")


class TestToyBundle:
    """The bundle has the categories offensive, spam and self_harm, and Spanish as a fourth language."""

    @pytest.fixture(scope="class")
    @staticmethod
    def server(tmp_path_factory):
        """Its store starts with a policy that names a category and a language of another bundle."""
        directory = tmp_path_factory.mktemp("toy-console")
        policy = Policy(thresholds={"fr": {"threat": 0.4}}, ignored_categories=["profanity"])
        with closing(Store(directory / "data")) as store:
            store.run_transaction(policies.get_or_create_policy, policy)
        with closing(FlagpostCommand(directory, data_dir="data")) as command:
            yield command.start_server(audit_per_hour=0, model=write_toy_bundle(directory / "bundle"))

    def test_policy_with_names_that_the_bundle_lacks_previews_and_saves(self, page, site):
        site.send_request("POST", "/v1/policy/restore", {"restore": 1})
        page.open_path("/policy")
        expect(
            page.get_by_text("settings for fr, profanity, threat, which the live bundle lacks")
        ).to_be_visible()
        expect(page.get_by_text("terms are left out")).to_be_visible()
        page.get_by_label("Ignore spam").check()
        page.save_policy()
        policy = site.get_policy()
        assert (policy["thresholds"], policy["ignored_categories"]) == (
            {"fr": {"threat": 0.4}},
            ["profanity", "spam"],
        )

    def test_preview_counts_posts_that_another_category_flags(self, page, site):
        site.send_posts(
            *({"id": text, "text": text, "community": "a"} for text in (SPANISH_SPAM, CLEAN_POSTS["es"]))
        )
        site.wait_for_sample("a")
        page.open_path("/policy")
        add_community(page, "a")
        flag_rate = page.locator("[data-language=es] output")
        get_threshold_input(page, "Spanish self harm").fill("0")
        expect(flag_rate).to_have_text("Flags 100.0% of posts, against 50.0% now.")
        get_threshold_input(page, "Spanish offensive").fill("1")
        get_threshold_input(page, "Spanish self harm").fill("1")
        expect(flag_rate).to_have_text("Flags 50.0% of posts.")

    def test_every_page_lists_the_languages_and_categories_of_the_manifest(self, page, site):
        language_names = ["English", "Italian", "German", "Spanish"]
        site.send_texts(a=SPANISH_SPAM, b=f"{CLEAN_POSTS['en']} {TOY_TRIGGER_WORDS['offensive']}")
        page.open_path("/queue")
        expect(page.locator(".row")).to_have_count(2)
        page.select_filter("Language", "Spanish")
        expect(page.locator(".row .badge.category")).to_have_text(["Spam"])
        page.open_path("/dashboard")
        page.poll_until_visible(page.locator(".legend"))
        expect(page.locator(".legend span")).to_have_text([*language_names, "Other"])
        for path in ("/models", "/policy"):
            page.open_path(path)
            expect(page.locator(".languages h2")).to_have_text(language_names)
            expect(page.locator(".category-row b")).to_have_text(["Offensive", "Spam", "Self harm"] * 4)
        for path in PAGE_PATHS:
            assert page.open_path(path).ok
            assert not re.search(r"\bhate\b", page.content(), re.IGNORECASE), path

    def test_digits_badges_and_history_follow_the_manifest(self, page, site):
        site.send_texts(a=SPANISH_SPAM)
        page.open_path("/")
        expect(page.locator(".actions [data-choice]")).to_have_text(
            ["Fine F", "Offensive 2", "Spam 3", "Self harm 4"]
        )
        expect(page.locator(".claim .badge.category")).to_have_text(["Spam"])
        expect(page.locator(".claim header")).to_contain_text("Spanish")
        expect(page.locator(".score > span")).to_have_text(["Offensive", "Spam", "Self harm"])

        page.press_keys("h", "3")
        page.assert_notification("Marked as spam")
        (decision,) = site.list_decisions()
        assert (decision["outcome"], decision["categories"]) == ("violation", {"spam": True})

        page.open_page("History")
        page.click_button("Change to…")
        page.click_button("Self harm")
        expect(page.locator(".row .badge")).to_have_text(["Self harm", "Spam"])
        assert site.list_decisions()[-1]["categories"]["self_harm"]

    def test_choice_outside_the_manifest_is_rejected(self, site):
        response = site.client.post("/console/reviews/1/change", json={"choice": "hate"})
        assert response.status_code == 422
        assert "fine, offensive, spam, self_harm" in response.json()["error"]
