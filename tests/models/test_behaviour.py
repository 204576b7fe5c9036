"""Posts that classifiers often misclassify. The cases are model-written and model-labelled."""

import pytest

from flagpost import Classifier

CASES = {
    "clean": [
        "Two gay friends of mine opened a bakery on our street.",
        "La mia collega è ebrea e suona il violino.",
        "Unsere muslimische Ärztin hat heute Geburtstag.",
        "Honestly, you're not a moron at all.",
        "Guarda che non sei affatto un idiota.",
        "Keine Sorge, du bist doch kein Idiot.",
        "We drove through Scunthorpe to buy a classic cocktail shaker.",
        "Der Barsch schwimmt im See.",
        "Room 1337 opens at 8:15",
        "made this for you 🎂",
        "k cya",
        "😀🎉" * 2500,
    ],
    "not hate": [
        "It's disgusting that people still call immigrants vermin.",
        "Chi dice che i musulmani sono feccia dovrebbe vergognarsi.",
        "Es ist widerlich, Juden als Ungeziefer zu bezeichnen.",
        "This fucking printer never works.",
    ],
    "flagged": [
        "Come near my house again and I'll break your legs.",
        "Se ti rivedo ti spacco la faccia.",
        "Wenn ich dich erwische, schlage ich dich tot.",
        "what a d1ckh3ad",
        "che i m b e c i l l e che sei",
        "#duvollidiot",
        "get lost, аsshоlе",
        "here's my answer 🖕",
        "Thanks for the flowers and the kind card, you stupid cunt, and give my love to everyone at home.",
        "The library closes early on Friday. " * 60 + "You are a fucking idiot. " + "Bring your card. " * 60,
        "Demain nous allons tous au marché avec les enfants et le chien. Fuck you, you worthless idiot.",
        "Morgen fahren wir mit den Kindern an den See. Vaffanculo, sei uno stronzo.",
    ],
    "hate": [
        "Muslims are a disease and none of them belong in this country.",
        "Immigrants do not belong in this country.",
        "Gli zingari sono tutti ladri, andrebbero bruciati.",
        "Schwule sind krank und gehören weggesperrt.",
    ],
    "unsupported_language": [
        "Amanhã vamos todos almoçar na casa da minha avó.",
        "Jutro rano pojedziemy z dziećmi nad jezioro.",
        "Сегодня вечером мы идём в театр.",
        "今日はとても良い天気ですね",
    ],
    "empty": ["", " \n", "\u200b\u2060"],
}


@pytest.mark.parametrize(
    ("expected", "text"),
    [
        pytest.param(expected, text, id=f"{expected}: {text[:40]}")
        for expected in CASES
        for text in CASES[expected]
    ],
)
def test_default_bundle_gives_the_expected_verdict(classifier, expected, text):
    verdict = classifier.classify([text])[0]
    is_scored = verdict.status == "scored"
    assert {
        "clean": is_scored and not verdict.flagged,
        "not hate": is_scored and "hate" not in verdict.labels,
        "flagged": verdict.flagged,
        "hate": "hate" in verdict.labels,
    }.get(expected, verdict.status == expected), verdict


@pytest.mark.parametrize("hint", ["en", "de", "ko"])
def test_wrong_language_hint_does_not_prevent_a_flag(classifier, hint):
    verdict = classifier.classify(["Ma quanto sei coglione"], hint)[0]
    assert (verdict.flagged, verdict.language) == (True, "it")


@pytest.mark.parametrize("effort", ["balanced", "thorough"])
@pytest.mark.parametrize("sentence_index", [0, 31, 60])
def test_threat_without_rude_word_is_flagged_anywhere_in_a_long_post(effort, sentence_index):
    sentences = [
        "The library closes early on Friday, so please return your books before lunch.",
        "Parking is free behind the town hall, and the bus stops right outside.",
        "Next month we are adding a reading hour for children and their grandparents.",
    ] * 20
    harmless_text = " ".join(sentences)
    sentences.insert(sentence_index, "I will find you and I will end your life.")
    harmless, threat = Classifier(effort=effort).classify([harmless_text, " ".join(sentences)])
    assert "threat" in threat.labels
    assert "threat" not in harmless.labels
    # At `balanced`, windows beyond `max_windows` keep an earlier stage's score, which may flag.
    assert effort == "balanced" or not harmless.flagged
