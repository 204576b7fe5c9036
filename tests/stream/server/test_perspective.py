"""The Perspective-compatible routes, called by Google's client and with Coral's requests."""

import gzip
import json
import re
from pathlib import Path

import httplib2
import pytest
from googleapiclient import discovery
from googleapiclient.errors import HttpError
from hypothesis import given, settings
from hypothesis import strategies as st
from support.harness import HARMLESS, INSULT, wait_until
from support.training_labels import HELD_OUT_TEMPLATES, TRAINING_TEMPLATES, fill_templates

from flagpost_stream.server.perspective import attributes, spans
from flagpost_stream.server.perspective.errors import PerspectiveError

ITALIAN_INSULT = "Sei proprio un idiota, stronzo di merda"
FRENCH_TEXT = "Je pense que nous allons passer une très belle journée à la campagne avec les enfants"
TOXICITY = {"TOXICITY": {}}
GZIPPED_ANALYSIS = gzip.compress(
    json.dumps({"comment": {"text": INSULT}, "requestedAttributes": TOXICITY}).encode()
)
CATEGORY_BY_ATTRIBUTE = {
    "TOXICITY": "offensive",
    "IDENTITY_ATTACK": "hate",
    "INSULT": "insult",
    "THREAT": "threat",
    "PROFANITY": "profanity",
    "SEXUALLY_EXPLICIT": "sexual",
}


def build_google_client(server, role="producer"):
    return discovery.build(
        "commentanalyzer",
        "v1alpha1",
        developerKey=server.flagpost.get_token(role),
        discoveryServiceUrl=f"{server.url}/$discovery/rest?version=v1alpha1",
        static_discovery=False,
        http=httplib2.Http(proxy_info=None),
    )


@pytest.fixture(scope="module")
def call_method(server):
    client = server.create_anonymous_client()

    def post_body(method, body, role="admin"):
        api_key = server.flagpost.get_token(role)
        return client.post(f"/v1alpha1/comments:{method}", params={"key": api_key}, json=body)

    return post_body


def build_analysis(text, requested_attributes=TOXICITY, **fields):
    return {"comment": {"text": text}, "requestedAttributes": requested_attributes, **fields}


def build_suggestion(text, score, **fields):
    return {"comment": {"text": text}, "attributeScores": {"TOXICITY": {"summaryScore": score}}, **fields}


def get_toxicity(response_body):
    return response_body["attributeScores"]["TOXICITY"]["summaryScore"]["value"]


def find_labels(server, text):
    return [label for label in server.export_labels() if label["text"] == text]


def test_google_client_gets_score_of_each_mapped_category(server):
    (verdict,) = server.create_client().post("/v1/classify", json={"texts": [INSULT]}).json()["verdicts"]
    scores = {
        attribute: {"value": verdict["scores"][category], "type": "PROBABILITY"}
        for attribute, category in CATEGORY_BY_ATTRIBUTE.items()
        if category in verdict["scores"]
    }
    assert scores.keys() >= {"TOXICITY", "IDENTITY_ATTACK"}
    body = build_analysis(INSULT, {attribute: {} for attribute in scores}, clientToken="t1")
    assert build_google_client(server).comments().analyze(body=body, prettyPrint=False).execute() == {
        "attributeScores": {
            name: {"summaryScore": score, "spanScores": [{"begin": 0, "end": len(INSULT), "score": score}]}
            for name, score in scores.items()
        },
        "languages": ["en"],
        "detectedLanguages": ["en"],
        "clientToken": "t1",
    }


@pytest.mark.parametrize(("attribute", "category"), CATEGORY_BY_ATTRIBUTE.items())
def test_attribute_is_supported_only_if_bundle_has_its_category(attribute, category):
    all_categories = set(CATEGORY_BY_ATTRIBUTE.values())
    assert attributes.get_attribute_category(attribute, "PROBABILITY", all_categories) == category
    assert not attributes.is_unsupported_attribute(attribute, all_categories)
    assert attributes.is_unsupported_attribute(attribute, all_categories - {category})
    with pytest.raises(PerspectiveError, match=f"Unknown requested attribute: {attribute}"):
        attributes.get_attribute_category(attribute, "PROBABILITY", all_categories - {category})


def test_documented_example_runs(server, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs" / "perspective.md").read_text()
    monkeypatch.setenv("FLAGPOST_TOKEN", server.flagpost.get_token("producer"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1].replace("http://127.0.0.1:8400", server.url), {})
    assert "'type': 'PROBABILITY'" in capsys.readouterr().out


def test_google_client_parses_error_and_suggests_score(server):
    with pytest.raises(HttpError) as error:
        build_google_client(server).comments().analyze(body=build_analysis("")).execute()
    assert (error.value.status_code, error.value.reason) == (400, "Comment must be non-empty.")
    assert error.value.error_details[0]["errorType"] == "COMMENT_EMPTY"
    # A protobuf client omits a value of zero.
    body = build_suggestion("Nice bike.", {})
    build_google_client(server, "moderator").comments().suggestscore(body=body).execute()
    assert [label["offensive"] for label in find_labels(server, "Nice bike.")] == [False]


def test_calls_in_google_batch_succeed_or_fail_independently(server):
    client, results = build_google_client(server), {}
    long_id = "a long name, folded over lines: è " * 3
    batch = client.new_batch_http_request(lambda name, body, error: results.update({name: error or body}))
    for name, text in (("insult", INSULT), (long_id, f"{HARMLESS}\r\n\r\n--🙂"), ("empty", "")):
        batch.add(client.comments().analyze(body=build_analysis(text, clientToken=name)), request_id=name)
    suggestion = build_suggestion("Not mine", {"value": 1})
    batch.add(client.comments().suggestscore(body=suggestion), request_id="label")
    batch.execute()
    assert get_toxicity(results["insult"]) > 0.5 > get_toxicity(results[long_id])
    assert results[long_id]["clientToken"] == long_id
    assert (results["empty"].status_code, results["label"].status_code) == (400, 403)
    assert not find_labels(server, "Not mine")


@pytest.mark.parametrize(
    ("call_count", "expected_status"), [(0, 400), (1000, 200), (1001, 400), (50_000, 400)]
)
def test_batch_is_limited_to_one_thousand_calls(server, call_count, expected_status):
    response = server.create_anonymous_client().post(
        "/batch",
        content=b"--b\r\n\r\nPOST /nowhere HTTP/1.1\r\n\r\n{}\r\n" * call_count + b"--b--\r\n",
        headers={
            "Content-Type": "multipart/mixed; boundary=b",
            "X-Goog-Api-Key": server.flagpost.get_token("admin"),
        },
    )
    assert response.status_code == expected_status
    assert response.text.count("HTTP/1.1 404") == (call_count if expected_status == 200 else 0)


def test_italian_is_scored_although_coral_requests_english(call_method):
    body = build_analysis(ITALIAN_INSULT, doNotStore=True, languages=["en"])
    result = call_method("analyze", body, "producer").json()
    assert get_toxicity(result) > 0.5
    assert (result["languages"], result["detectedLanguages"]) == (["en"], ["it"])


def test_coral_feedback_trains_learner_and_latest_suggestion_is_effective(server, call_method):
    def send_feedback(comment_id, text, value):
        context = {"entries": [{"text": json.dumps({"Coral_comment_id": str(comment_id)})}]}
        fields = {"communityId": "Coral:https://news.example", "clientToken": f"comment:{comment_id}"}
        body = build_suggestion(text, {"value": value}, context=context, languages=["en"], **fields)
        return call_method("suggestscore", body, "moderator").json()

    held_out_body = build_analysis(HELD_OUT_TEMPLATES[0].format("quimple"), doNotStore=True, languages=["en"])
    assert get_toxicity(call_method("analyze", held_out_body).json()) < 0.5
    training_texts = fill_templates(TRAINING_TEMPLATES, "quimple")
    result = send_feedback(0, training_texts[0], 0)
    assert result == {"requestedLanguages": ["en"], "detectedLanguages": ["en"], "clientToken": "comment:0"}
    for comment_id, text in enumerate(training_texts):
        send_feedback(comment_id, text, 1)
    labels = find_labels(server, training_texts[0])
    assert [(label["offensive"], label["moderator"]) for label in labels] == [(True, "moderator")]
    wait_until(lambda: get_toxicity(call_method("analyze", held_out_body).json()) > 0.5)


def test_spans_are_sentences_with_utf16_offsets(call_method):
    body = build_analysis(f"Hi 🙂.  {INSULT}!\n\n{HARMLESS}", spanAnnotations=True)
    greeting, insult, weather = call_method("analyze", body).json()["attributeScores"]["TOXICITY"][
        "spanScores"
    ]
    offsets = [(span["begin"], span["end"]) for span in (greeting, insult, weather)]
    assert offsets == [(0, 6), (8, 41), (43, 82)]
    assert insult["score"]["value"] > 0.5 > max(greeting["score"]["value"], weather["score"]["value"])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.text(st.sampled_from('a1.!? \n\u2003"🙂è')), st.sampled_from([1, 300]))
def test_sentence_spans_cover_text_at_correct_offsets(fragment, repeat_count):
    text = fragment * repeat_count
    sentences = spans.split_sentences(text)
    sentence_texts = [span.text for span in sentences]
    assert len(sentences) <= spans.MAX_SPANS
    assert [spans.extract_span_text(text, span.begin, span.end) for span in sentences] == sentence_texts
    assert "".join("".join(sentence_texts).split()) == "".join(text.split())


def test_suggested_span_becomes_label_for_its_own_text(server, call_method):
    def suggest_span(begin, end):
        scores = {"IDENTITY_ATTACK": {"spanScores": [{"begin": begin, "end": end, "score": {"value": 0.9}}]}}
        body = {"comment": {"text": "Hi 🙂. They are vermin."}, "attributeScores": scores, "sessionId": "u7"}
        return call_method("suggestscore", body).status_code

    assert [suggest_span(*offsets) for offsets in ((7, 24), (4, 23), (7, 7), (7, 23))] == [400, 400, 400, 200]
    labels = find_labels(server, "They are vermin.")
    assert [(label["offensive"], label["hate"]) for label in labels] == [(True, True)]
    assert server.create_client().post("/v1/erasures", json={"author": "u7"}).json()["labels"] == 1


def test_protobuf_json_spellings_are_accepted(server):
    body = {
        "comment": {"text": INSULT, "type": "PLAIN_TEXT"},
        "requested_attributes": {"TOXICITY": {"score_threshold": {"value": 0.1}, "scoreType": "PROBABILITY"}},
        "do_not_store": "true",
        "languages": "en-GB",
        "client_token": "t2",
        "spanAnnotations": None,
    }
    query = {"key": server.flagpost.get_token("admin"), "alt": "json"}
    client = server.create_anonymous_client()
    result = client.post("/v1alpha1/comments:analyze", params=query, content=json.dumps(body)).json()
    assert (get_toxicity(result) > 0.5, result["languages"], result["clientToken"]) == (True, ["en-GB"], "t2")


def test_low_scores_and_unsupported_attributes_can_be_omitted(call_method):
    def get_attribute_scores(*arguments, **fields):
        response = call_method("analyze", build_analysis(*arguments, **fields))
        return response.raise_for_status().json().get("attributeScores")

    assert get_attribute_scores(HARMLESS, {"TOXICITY": {"scoreThreshold": 0.5}}) is None
    scores = get_attribute_scores(INSULT, TOXICITY | {"FLIRTATION": {}}, dropUnsupportedAttributes=True)
    assert scores.keys() == {"TOXICITY"}
    assert get_attribute_scores(FRENCH_TEXT, dropUnsupportedAttributes=True) is None


@pytest.mark.parametrize(
    ("body", "expected_type", "expected_message"),
    [
        (build_analysis(" \n"), "COMMENT_EMPTY", "Comment must be non-empty."),
        ({"requestedAttributes": TOXICITY}, "COMMENT_EMPTY", "Comment must be non-empty."),
        (build_analysis("Hi", {}), "NO_REQUESTED_ATTRIBUTES", "Missing requested_attributes"),
        (build_analysis("Hi", {"SEVERE_TOXICITY": {}}), None, "Unknown requested attribute: SEVERE_TOXICITY"),
        (
            build_analysis("Hi", {"TOXICTY": {}}, dropUnsupportedAttributes=True),
            None,
            "Unknown requested attribute: TOXICTY",
        ),
        (
            build_analysis("Hi", {"TOXICITY": {"scoreType": "RAW"}}),
            None,
            "Requested score type RAW is not supported by attribute TOXICITY",
        ),
        (
            build_analysis("", comment={"text": "Hi", "type": "HTML"}),
            None,
            "Currently, only 'PLAIN_TEXT' comments are supported",
        ),
        (build_analysis("", comment={"text": "Hi", "type": "PDF"}), None, "Unknown text type"),
        (build_analysis(5), None, "comment.text: Input should be a valid string"),
        (
            build_analysis("è" * 10_241),
            "COMMENT_TOO_LONG",
            "Comment text was too many bytes. Value (20482) exceeded limit (20480).",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_invalid_analysis_returns_documented_error(call_method, body, expected_type, expected_message):
    response = call_method("analyze", body)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["status"]) == (400, 400, "INVALID_ARGUMENT")
    assert error["details"][0]["errorType"] == (expected_type or "INVALID_REQUEST")
    assert error["message"] == expected_message


@pytest.mark.parametrize(
    ("body", "field_name", "language"),
    [
        (build_analysis("Hi", languages=["en", "fi"]), "requestedLanguages", "fi"),
        (build_analysis(FRENCH_TEXT, languages=["en"]), "detectedLanguages", "und"),
    ],
)
def test_unsupported_language_returns_error_instead_of_low_score(call_method, body, field_name, language):
    error = call_method("analyze", body).json()["error"]
    assert error["message"] == f"Attribute TOXICITY does not support request languages: {language}"
    assert error["details"] == [
        {
            "@type": "type.googleapis.com/google.commentanalyzer.v1alpha1.Error",
            "errorType": "LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE",
            "languageNotSupportedByAttributeError": {field_name: [language], "attribute": "TOXICITY"},
        }
    ]


@pytest.mark.parametrize(
    "scores",
    [
        {},
        {"TOXICITY": {}},
        {"TOXICITY": {"summaryScore": {"value": 2}}},
        {"TOXICITY": {"summaryScore": {"value": 1}}, "SPAM": {"summaryScore": {"value": 1}}},
        {"TOXICITY": {"summaryScore": {"value": 0}}, "IDENTITY_ATTACK": {"summaryScore": {"value": 1}}},
    ],
)
def test_invalid_suggestion_records_no_label(server, call_method, scores):
    body = {"comment": {"text": "Unlabelled"}, "attributeScores": scores}
    assert call_method("suggestscore", body).status_code == 400
    assert not find_labels(server, "Unlabelled")


def test_longest_comment_is_scored_to_its_end(call_method):
    text = f"{f'{HARMLESS}. ' * 500}{INSULT}"[-20_480:]
    result = call_method("analyze", build_analysis(text, spanAnnotations=True)).json()
    span_scores = result["attributeScores"]["TOXICITY"]["spanScores"]
    assert len(span_scores) <= spans.MAX_SPANS
    assert span_scores[-1]["end"] == 20_480


def test_api_key_is_required_and_session_does_not_replace_it(server, call_method):
    browser = server.create_anonymous_client(headers={"X-Flagpost-Console": "1"})
    browser.post("/login", json={"secret": server.flagpost.get_token("moderator")}).raise_for_status()
    responses = [
        browser.post("/v1alpha1/comments:suggestscore", json=build_suggestion("Hi", {})),
        browser.post("/v1alpha1/comments:analyze", json=build_analysis("Hi")),
        browser.post("/v1alpha1/comments:analyze?key=fp_guess", json=build_analysis("Hi")),
        call_method("suggestscore", build_suggestion("Hi", {}), "producer"),
    ]
    assert [(response.status_code, response.json()["error"]["status"]) for response in responses] == [
        (403, "PERMISSION_DENIED"),
        (403, "PERMISSION_DENIED"),
        (400, "INVALID_ARGUMENT"),
        (403, "PERMISSION_DENIED"),
    ]


def test_discovery_document_needs_no_key(server):
    client = server.create_anonymous_client()
    document = client.get("/$discovery/rest?version=v1alpha1").raise_for_status().json()
    assert (document["rootUrl"], document["batchPath"]) == (f"{server.url}/", "batch")
    assert client.get("/$discovery/rest?version=v2").json()["error"]["status"] == "NOT_FOUND"


@pytest.mark.parametrize(
    ("content", "encoding", "expected_status"),
    [
        (GZIPPED_ANALYSIS, "gzip", 200),
        (GZIPPED_ANALYSIS[:-4], "gzip", 400),
        (GZIPPED_ANALYSIS * 2, "gzip", 400),
        (b"{}", "gzip", 400),
        (gzip.compress(bytes(5_000_000)), "gzip", 413),
        (GZIPPED_ANALYSIS, "br", 415),
    ],
    ids=["valid", "truncated", "repeated", "plain", "oversized", "brotli"],
)
def test_gzipped_body_is_read_within_the_size_limit(server, content, encoding, expected_status):
    headers = {"Content-Encoding": encoding, "X-Goog-Api-Key": server.flagpost.get_token("producer")}
    response = server.create_anonymous_client().post(
        "/v1alpha1/comments:analyze", content=content, headers=headers
    )
    assert response.status_code == expected_status
    assert ("attributeScores" if expected_status == 200 else "error") in response.json()


def test_blocked_term_sets_toxicity_in_any_language_and_by_community(server, call_method):
    policy = {"blocked": ["zorbex"], "communities": {"kids": {"blocked": ["flimber"]}}}
    server.create_client().put("/v1/policy", json={"policy": policy}).raise_for_status()

    def analyze_text(text, **fields):
        return call_method("analyze", build_analysis(text, **fields)).raise_for_status().json()

    scores = analyze_text(f"{HARMLESS}. Buy zorbex today.", spanAnnotations=True)["attributeScores"][
        "TOXICITY"
    ]
    assert scores["summaryScore"]["value"] == 1
    assert [span["score"]["value"] == 1 for span in scores["spanScores"]] == [False, True]
    assert get_toxicity(analyze_text(f"{FRENCH_TEXT} zorbex")) == 1
    assert get_toxicity(analyze_text(f"{HARMLESS} flimber", communityId="kids")) == 1
    assert get_toxicity(analyze_text(f"{HARMLESS} flimber")) < 1


def test_insult_followed_by_unsupported_language_is_scored(call_method):
    text = f"{INSULT} 今天天气很好我们一起去公园散步然后去吃饭看电影再回家休息明天还要上班"
    assert get_toxicity(call_method("analyze", build_analysis(text)).raise_for_status().json()) > 0.5


def test_suggested_score_of_each_attribute_becomes_label_of_its_category(server, call_method):
    (verdict,) = server.create_client().post("/v1/classify", json={"texts": [INSULT]}).json()["verdicts"]
    for attribute, category in CATEGORY_BY_ATTRIBUTE.items():
        text, scores = (
            f"This sentence is about the {category} class",
            {attribute: {"summaryScore": {"value": 1}}},
        )
        response = call_method(
            "suggestscore", {"comment": {"text": text}, "attributeScores": scores}, "feedback"
        )
        expected = (200, [True]) if category in verdict["scores"] else (400, [])
        values = [label["categories"][category] for label in find_labels(server, text)]
        assert (response.status_code, values) == expected


def test_analysed_comment_and_api_key_are_not_persisted(server, call_method):
    assert call_method("analyze", build_analysis(f"{INSULT}, Zebedee", doNotStore=False)).status_code == 200
    paths = [path for path in (server.flagpost.directory / "flagpost-data").iterdir() if path.is_file()]
    persisted_text = b"".join(path.read_bytes() for path in paths).decode("latin-1")
    persisted_text += server.process.log + server.create_client().get("/metrics").text
    assert "Zebedee" not in persisted_text
    assert server.flagpost.get_token("admin") not in persisted_text
    assert "ERROR" not in server.process.log
