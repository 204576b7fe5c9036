"""Markup, and obfuscation that spans words."""

import pytest

from flagpost.text.normalise import normalise_text
from flagpost.text.rendering import render_text
from flagpost.text.token_cache import TokenCache


@pytest.fixture(scope="module")
def join_tokens(vocabulary):
    """A function that returns the tokens of a text, after checking that the batch path agrees."""
    cache = TokenCache(vocabulary)

    def join_checked_tokens(text):
        tokens = [token.text for token in normalise_text(text, vocabulary)]
        assert set(cache.decode(cache.encode([text])[0])) == set(tokens)
        return " ".join(tokens)

    return join_checked_tokens


def write_indicators(text):
    return "".join(chr(ord("🇦") + ord(letter) - ord("a")) if letter.isalpha() else letter for letter in text)


@pytest.mark.parametrize(
    "text",
    [
        'you stupid <a href="https://example.org/a?b=1&amp;c=2" rel="nofollow noopener noreferrer">idiot</a>',
        '<!DOCTYPE html><div class="a b"><P style="color: red; top: 0">you\n stupid idiot</P></div>',
        '<span data-id="7" data-tip="a>b">you</span> stupid idiot',
        "you<br>stupid<br/>idiot",
        "<ul><li>you</li><li>stupid</li></ul>idiot",
        "you stu<b>p</b>id <i>i</i><u>d</u>i<wbr>ot",
        "you stupid 1d<b></b>10t",
        "you stupid id<!---->iot",
        "you<b>stupid</b>idiot",
        "you&nbsp;stupid &#105;d&#x69;o&shy;t",
        "[quote=ada][color=#f00]you[/color] [B]stupid[/B][/quote]id[i]io[/i]t",
        "you stupid [url=https://example.org]idiot[/url]",
        "[list][*]you[*]stupid[*]idiot[/list]",
        "**you** *stupid* ~~idiot~~",
        "***you stupid idiot***",
        "||you|| `stupid` __idiot__",
        "**you *stupid* idiot**",
        "you **stu**pid id*io*t",
        "you stu~~p~~id **id`io`t**",
        "[you **stupid** idiot](https://example.org/a_(b))",
        "you stupid id[io](/a)t",
        '![you](a.png "stupid idiot")',
    ],
)
def test_markup_is_read_as_plain_text(text, join_tokens):
    assert join_tokens(text) == "you stupid idiot"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Arschl&ouml;cher", "arschlöcher"),
        ("a cl<b>ass</b>ic", "a classic"),
        ('<a class="u-url mention">@<span>idiot</span></a> hello', "<user> hello"),
        ("<span>https://</span><span>example.org/arti</span><span>cle</span>", "<url>"),
        ("**f*ck** this", "fuck this"),
        ("[URL]https://example.org[/URL]", "<url>"),
    ],
)
def test_markup_keeps_words_mentions_and_links_whole(text, expected, join_tokens):
    assert join_tokens(text) == expected


@pytest.mark.parametrize(
    "template",
    [
        "<!-- {} -->", "a<!--{}-->b", "<!-- {}", "<script>{}</script>", "<script>{}", "<style>{}</style>",
        "<{}>", "a<{}>b", "</{}>", "<b {}>", "</b {}>", "<b {}", "< {}", '<a href="{}', "<![CDATA[{}]]>",
        "<!{}>", "<?{}?>", "<!DOCTYPE {}>", '<img alt="{}">', '<img alt="&lt; {}">', '<a title="{}">a</a>',
        '<b class="{}">', '<a href="{}">', "<textarea>{}</textarea>", "[quote={}]", "[color={}]a[/color]",
        "[{}]", "[a]({})", '[a](/b "{}")', "![{}](a.png)", "```\n{}\n```",
    ],
)  # fmt: skip
@pytest.mark.parametrize("words", ["you idiot", "we will find you"])
def test_markup_does_not_hide_words(template, words, join_tokens):
    assert words in join_tokens(template.format(words))


@pytest.mark.parametrize(
    "text", ["id<!-- a -->iot", "id<x>iot", "id<script>a</script>iot", '<b title="a">id</b>iot']
)
def test_hidden_text_does_not_split_a_word(text, join_tokens):
    assert "idiot" in join_tokens(text).split()


@pytest.mark.parametrize(
    "text",
    [
        "I <3 you", "a < b and c > d", "f*ck", "f**k this s**t", "f*ck y*u, b*t*h", "**** you ****",
        "2 * 3 * 4", "Lehrer*innen und Schüler*innen", "*-* ^_^", "<user> a<url>b [USER] [URL]",
        "a<U+1F914>b", "[sic](really)", "__init__s @a__b__c", "&lt;b&gt; &amp;", "<i hate this>",
        "🇮🇹 🇩🇪🇺🇸 🇪🇸", "🇩🇪🇩🇪🇩", "∀x ∈ A", "ışık tuttǝ", "@john @mary @peter", "@anna @paul @max thanks",
        "@USER @USER @USER you", "@idiot thanks for the tip", "thanks @idiot @john for the tip",
        "@the_ada @you2 @AreWeThere", "@a @b @c",
    ],
)  # fmt: skip
def test_ordinary_text_is_not_rewritten(text, vocabulary):
    assert render_text(text, vocabulary) == text


@pytest.mark.parametrize("blank", "\u2800\u3164\uffa0\u115f\u1160\u180e")
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("you_are_a_stupid,_stupid_idiot", "you are a stupid , stupid idiot"),
        ("www._you__idiot", "<url> you idiot"),
        ("www.xq_zk_idiot", "<url> zk idiot"),
        ("you id_iot, ass_hole", "you idiot , asshole"),
        ("du_d_e_p_p", "du depp"),
        ("so_me_and_you", "so me and you"),
    ],
)
def test_blank_characters_separate_words_but_do_not_split_them(blank, template, expected, join_tokens):
    assert join_tokens(template.replace("_", blank)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@you @are @an @idiot", "you are an idiot"),
        ("well @I @will @find @you, @sshole", "well i will find you , asshole"),
        ("@ada_l @du @bist @dumm", "<user> du bist dumm"),
        ("@brutto @stronzo", "brutto stronzo"),
        (write_indicators("it is an idiot"), "it is an idiot"),
        (write_indicators("you i d i o t"), "you idiot"),
        ("\u200b".join(write_indicators("moron")), "moron"),
        (write_indicators("shit"), "shit"),
        (" ".join(f":regional_indicator_{letter}:" for letter in "moron"), "moron"),
        (write_indicators("i") + "diot 🇫🇷", "idiot 🇫🇷"),
        ("¡ʇoıpı uɐ ǝɹɐ noʎ", "you are an idiot !"),
        ("ʎon sʇndᴉp ᴉpᴉoʇ", "you stupid idiot"),
        ("what a uoɹoɯ there", "what a moron there"),
        ("\u202etoidi na era uoy", "you are an idiot"),
        ("you \u202eyllis\u202c man", "you silly man"),
        ("you \u202eyllis\nman", "you silly man"),
        ("i\u202etoid\u202c", "idiot"),
        ("\u202eyou are an idiot", "you are an idiot"),
        ("\u202eidiot gninrom lufrednow", "wonderful morning toidi idiot gninrom lufrednow"),
    ],
)
def test_obfuscation_across_words_is_reversed(text, expected, join_tokens):
    assert join_tokens(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<p>a <b>id</b>iot</p>", ["a", "id</b>iot"]),
        ('x <img alt="old fool"> **sad**', ["x", "old", "fool", "sad"]),
        ("&#105;dio&#116; [b]ok[/b]", ["&#105;dio&#116;", "ok"]),
        ("<i>\u202etoidi uoy</i>", ["uoy", "toidi"]),
        ("ʇoıpı noʎ", ["noʎ", "ʇoıpı"]),
        ("@you\u2800@idiot", ["you", "idiot"]),
    ],
)
def test_spans_point_into_the_original_text(text, expected, vocabulary):
    assert [text[start:end] for _, start, end in normalise_text(text, vocabulary)] == expected


def test_overlong_numeric_reference_is_read_as_text(join_tokens):
    assert join_tokens(f"<b title='&#{'9' * 5000};'>&#{'9' * 5000};</b> idiot").endswith("idiot")
