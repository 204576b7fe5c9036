import pytest

from flagpost.text.normalise import normalise_text
from flagpost.text.token_expander import TokenExpander
from flagpost.text.vocabulary import Vocabulary


def join_tokens(text, vocabulary):
    return " ".join(token.text for token in normalise_text(text, vocabulary))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@ada_l, see https://example.org/a?b=1", "<user> , see <url>"),
        ("@ada.bsky.social @ada@example.social", "<user> <user>"),
        ("@USER URL [URL] <user>", "<user> <url> <url> <user>"),
        ("eins|LBR|zwei &amp; &#128514; <U+0001F914>", "eins zwei & 😂 🤔"),
        ("call 5550123456", "call <number>"),
        ("#StopTheNonsense #love", "# stop the nonsense # love"),
        ("what a b1tch, sh!t, a$$, @sshole", "what a bitch , shit , ass , asshole"),
        ("f*ck f***", "fuck fuck"),
        ("7h15 15 f1n3", "this 15 fine"),
        ("che str0nz0", "che stronzo"),
        ("such a b i t c h!", "such a bitch !"),
        ("du\nd\ne\np\np", "du depp"),
        ("d.u.m.m.k.o.p.f", "dummkopf"),
        ("shut_up_loser", "shut up loser"),
        ("stuрid", "stupid"),
        ("stu\u00adp\u200did", "stupid"),
        ("s̶t̶u̶p̶i̶d̶", "stupid"),
        ("𝐬𝐭𝐮𝐩𝐢𝐝 ⓢⓣⓤⓟⓘⓓ 🅢🅣🅤🅟🅘🅓 ꜱᴛᴜᴘɪᴅ stúpíd", "stupid stupid stupid stupid stupid"),
        ("stuuuuupid cooool", "stupid cool"),
        ("stpuid", "stupid"),
        ("scho\u0308n", "schön"),
    ],
)
def test_mentions_are_masked_and_obfuscation_is_reversed(text, expected, vocabulary):
    assert join_tokens(text, vocabulary) == expected


@pytest.mark.parametrize(
    "text",
    [
        "platform 455 at 10am on the 4th , a55 mp3 covid19 80s 5km 4x4",
        "schifffahrt über bäche , perché in città",
        "www iii b2b h2o ps4",
        "mañana não français",
        "завтра на сор",
        "plan a b c",
    ],
)
def test_ordinary_text_is_unchanged(text, vocabulary):
    assert join_tokens(text, vocabulary) == text


def test_tokens_point_into_the_original_text(vocabulary):
    text = "😀 ﬁne,\u200b #BadDay id\u200biot &amp; m o r o n"
    assert [text[start:end] for _, start, end in normalise_text(text, vocabulary)] == [
        "😀", "ﬁne", ",", "#", "Bad", "Day", "id\u200biot", "&amp;", "m o r o n",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", "#nobodylikesyou 🐷", "# nobody likes you : pig face :"),
        ("it", "#tornaacasa 🐷", "# torna a casa : muso di maiale :"),
        ("de", "#haltdenmund 🐷", "# halt den mund : schweinegesicht :"),
    ],
)
def test_hashtags_and_emoji_are_expanded_in_the_language(language, text, expected, vocabulary):
    assert (
        TokenExpander(vocabulary, language).expand_tokens(join_tokens(text, vocabulary).split())
        == expected.split()
    )


def test_emoji_names_fall_back_to_english():
    expander = TokenExpander(Vocabulary({"sw": {}}, [], {}), "sw")
    assert expander.expand_tokens(["🐷"]) == [":", "pig", "face", ":"]


@pytest.mark.parametrize("tone", "🏻🏼🏽🏾🏿")
@pytest.mark.parametrize(
    "template",
    [
        "👍{0}",
        "👏{0}👏{0}👏{0} well done",
        "🤷{0}\u200d♀\ufe0f",
        "🧑{0}\u200d🤝\u200d🧑{0}",
        "{0}",
        "ok✌{0}!",
    ],
)
@pytest.mark.parametrize("notation", ["{character}", "<U+{code:08X}>", "&#{code};", "&#x{code:x};"])
def test_skin_tones_do_not_change_tokens(template, tone, notation, vocabulary):
    text = template.format(notation.format(character=tone, code=ord(tone)))
    assert join_tokens(text, vocabulary) == join_tokens(template.format(""), vocabulary)
