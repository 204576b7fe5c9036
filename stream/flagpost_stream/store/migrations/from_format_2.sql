-- Copies a store of format 1 or 2, whose tables have the prefix `old_`, into the tables of schema.sql.
-- The two formats differ only in the Bloom filters, which triggers rebuild, as they do the open item counts.
-- schema.py defines the functions that SQLite lacks.
-- Score histograms are not copied, because no score vector can be derived from them.

INSERT INTO items (
    id, post_id, revision, author, origin, sampling_probability, severity, language, status,
    raid_id, text_hash, scored_at, queued_at, closed_at, scored_post_json, text,
    text_sha256, folded_author, position, labels_json, is_reported, received_at
)
SELECT id, post_id, revision, author, origin, chance, severity, language, status,
    raid, wording, seen_at, queued_at, closed_at, finding, text,
    hash_text(text), fold_author(author), position, json_extract(finding, '$.labels'),
    id IN (SELECT item FROM old_reports), seen_at
FROM old_items JOIN (SELECT id, row_number() OVER (ORDER BY queued_at, id) AS position FROM old_items) USING (id)
ORDER BY id;

INSERT INTO reports (item_id, reporter_hash, reason) SELECT item, reporter, reason FROM old_reports ORDER BY rowid;
INSERT INTO claims (item_id, claim_token, session_hash, expires_at) SELECT item, ticket, seat, until FROM old_claims;
INSERT INTO skips (item_id, moderator, expires_at) SELECT item, moderator, until FROM old_skips;
INSERT INTO tombstones (digest, kind, revision, created_at)
SELECT digest, kind, iif(kind = 'deleted', 9223372036854775807, revision), at FROM old_tombstones;

-- Labels precede bundles, because the trigger on a retraction would bar bundles that were trained after it.
-- json_patch omits the null values.
INSERT INTO labels (
    seq, id, retracted_id, review_id, post_id, revision, categories_json,
    judgement, moderator, source, labelled_at, logged_at, text_sha256
)
SELECT seq, id, retracts, review, post_id, revision,
    CASE WHEN id IS NOT NULL THEN json_patch('{}', json_object(
        'offensive', json(CASE offensive WHEN 1 THEN 'true' WHEN 0 THEN 'false' END),
        'hate', json(CASE hate WHEN 1 THEN 'true' WHEN 0 THEN 'false' END)
    )) END,
    judgement, moderator, via, labelled_at, logged_at,
    (SELECT hash_text(text) FROM old_labelled_posts WHERE old_labelled_posts.seq = old_labels.seq)
FROM old_labels ORDER BY seq;

INSERT INTO labelled_posts (seq, author, language, origin, sampling_probability, model, scores_json, text)
SELECT seq, author, language, origin, chance, model,
    CASE WHEN offensive_score IS NOT NULL THEN json_object('offensive', offensive_score, 'hate', hate_score) END,
    text
FROM old_labelled_posts ORDER BY seq;

INSERT INTO deleted_posts (site, post_id, revision, deleted_at)
SELECT DISTINCT '', post_id, tombstones.revision, created_at
FROM labels JOIN tombstones ON digest = hash_identifier('deleted', post_id) WHERE post_id IS NOT NULL;

UPDATE label_log_version SET version = (SELECT number FROM old_label_edition);

-- A judgement's text is that of the label that caused it. The text of any other decision is unknown.
INSERT INTO decisions (
    id, post_id, revision, outcome, categories_json, supersedes, moderator, decided_at,
    has_label_retention, text_sha256, author, language
)
SELECT decision.id, decision.post_id, decision.revision, outcome,
    CASE outcome
        WHEN 'fine' THEN '{"offensive":false,"hate":false}'
        WHEN 'offensive' THEN '{"offensive":true}'
        WHEN 'hate' THEN '{"offensive":true,"hate":true}'
        ELSE '{}'
    END,
    supersedes, decision.moderator, decided_at,
    max(outcome IN ('offensive', 'hate')) OVER (PARTITION BY decision.post_id ORDER BY decision.id),
    labels.text_sha256, labelled_posts.author, language
FROM old_decisions AS decision
LEFT JOIN labels ON labels.seq = (
    SELECT max(seq) FROM labels
    WHERE post_id = decision.post_id AND site = '' AND revision = decision.revision
        AND judgement = outcome AND logged_at <= decided_at
)
LEFT JOIN labelled_posts USING (seq)
ORDER BY decision.id;

INSERT OR REPLACE INTO outbox_offsets (topic, last_id) SELECT topic, position FROM old_published;

INSERT INTO counters (interval_seconds, start_time, name, value) SELECT span, start, name, value FROM old_counts;
-- The last maintenance wrote this gauge.
UPDATE metadata SET trusted_time = (SELECT max(start_time) FROM counters WHERE name = 'backlog');
INSERT INTO workers (id, sequence, seen_at) SELECT id, sequence, seen_at FROM old_workers;

INSERT INTO policies (number, policy_json) SELECT number, migrate_policy_json(policy) FROM old_policies;
INSERT INTO tokens (id, name, role, digest, created_at, revoked_at)
SELECT id, name, role, digest, created_at, revoked_at FROM old_tokens;
INSERT INTO logins (digest, token_id, kind, expires_at) SELECT digest, token, kind, expires_at FROM old_logins;
INSERT INTO activity_log (id, logged_at, actor, action, detail) SELECT id, at, actor, action, detail FROM old_trail;

INSERT INTO bundles (
    id, version, digest, status, cause, note, label_count, first_seq, cutoff_seq, created_at, promoted_at
)
SELECT id, version, digest, status, cause, note, labels, first, cutoff, created_at, promoted_at FROM old_bundles;
INSERT INTO retrain_requests (cause, after_seq, min_label_count)
SELECT cause, position, labels FROM old_retrain_requests ORDER BY rowid;
INSERT INTO drifts (id, detected_at, language, signal, mean_before, mean_after)
SELECT id, at, language, signal, before, after FROM old_drifts;
INSERT INTO drift_terms (drift_id, term) SELECT drift, term FROM old_drift_terms ORDER BY rowid;

-- Ids continue after the highest ever used, which may belong to a deleted row.
DELETE FROM sqlite_sequence WHERE 'old_' || name IN (SELECT name FROM sqlite_sequence) OR name = 'activity_log';
UPDATE sqlite_sequence SET name = CASE name WHEN 'old_trail' THEN 'activity_log' ELSE substr(name, 5) END
WHERE name GLOB 'old_*';
