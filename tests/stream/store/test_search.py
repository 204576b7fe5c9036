import random

from flagpost_stream.store import bloom_filters, erasure
from flagpost_stream.store.raids import DuplicateKeys

WORDS = ["Straße", "STRASSE", "idiot", "İdiots", "🙂", "perché", "a", "%_", "nul\0l", "日本語", "x" * 2100]


def test_search_results_are_equal_before_and_after_filters_are_built(store):
    rng = random.Random(0)
    texts = {f"p{index}": f"{' '.join(rng.choices(WORDS, k=2))} {index}" for index in range(40)}
    insertions = [store.build_insertion(post_id, text) for post_id, text in texts.items()]
    store.apply_events(*(insertion._replace(duplicate_keys=DuplicateKeys()) for insertion in insertions))
    substrings = [text[start : start + rng.randint(1, 9)] for text in texts.values() for start in (0, 3, -5)]
    queries = [*filter(None, substrings), "strasse", "IDIOT", "absent"]
    expected = [
        [post_id for post_id, text in texts.items() if query.casefold() in text.casefold()]
        for query in queries
    ]
    assert [store.list_open_post_ids(search=query) for query in queries] == expected
    store.run_transaction(bloom_filters.build_pending_filters)
    assert [store.list_open_post_ids(search=query) for query in queries] == expected


def test_search_reads_few_non_matching_texts(store):
    read_texts = []

    def record_casefold(text):
        read_texts.append(text)
        return text.casefold()

    indices = range(bloom_filters.BATCH_SIZE + 1)
    store.apply_events(
        *(store.build_insertion(f"p{index}", f"an ordinary insult, number {index}") for index in indices)
    )
    store.add_item("target", "a zebra", author="kim")
    assert [store.run_transaction(bloom_filters.build_pending_filters) for _ in range(2)] == [True, False]
    store.run_transaction(lambda db: db.create_function("casefold", 1, record_casefold))
    assert [store.list_open_post_ids(search=query) for query in ("ZEBRA", "target", "kim")] == [
        ["target"]
    ] * 3
    assert len(read_texts) < 30


def test_search_follows_reordered_closed_reopened_and_erased_items(store):
    store.add_item("first", "a clown here")
    store.add_item("second", "the other clown")
    store.run_transaction(bloom_filters.build_pending_filters)
    store.add_report("second", text="the other clown")
    assert store.list_open_post_ids(search="clown") == ["second", "first"]
    assert store.list_open_post_ids(search="clown", severity="low") == ["first"]
    assert store.claim_item(search="clown").item.post_id == "second"
    store.record_label("second", offensive=True)
    assert (store.list_open_post_ids(search="clown"), store.count_rows("bloom_filters")) == (["first"], 1)
    store.run_transaction(lambda db: db.execute("UPDATE items SET status = 'open'"))
    store.run_transaction(erasure.erase_posts, "first", None, "ada")
    assert (store.list_open_post_ids(search="clown"), store.count_rows("bloom_filters")) == (["second"], 1)
