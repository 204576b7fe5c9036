-- The current schema. Times are Unix seconds. A post is `site` and `post_id`, and a judgement's subject is a post's
-- `revision` and `text_sha256`. An absent site or community is ''.

CREATE TABLE metadata (
    store_id TEXT NOT NULL,
    console_url TEXT,
    restored_decision_id INTEGER NOT NULL DEFAULT 0,  -- subscribers may have read lost decisions up to this id
    trusted_time REAL,                                -- the last accepted wall time, plus the monotonic time since
    monotonic_time REAL NOT NULL DEFAULT 0,           -- when `trusted_time` was written
    clock_step REAL NOT NULL DEFAULT 0,               -- the wall time minus `trusted_time`, while that is rejected
    clock_step_age REAL NOT NULL DEFAULT 0
);
INSERT INTO metadata (store_id) VALUES (lower(hex(randomblob(16))));

-------------------------------------------------------------------------------------------------- Queue

-- One row per post. An edit replaces the row, so `id` is also the order in which flags arrived.
CREATE TABLE items (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    site TEXT NOT NULL DEFAULT '',
    post_id TEXT NOT NULL,
    revision INTEGER NOT NULL,
    text_sha256 TEXT NOT NULL,
    community TEXT NOT NULL DEFAULT '',
    author TEXT,
    folded_author TEXT,                  -- for search
    origin TEXT NOT NULL,                -- an items.Origin
    sampling_probability REAL NOT NULL,  -- that such a post reaches the queue
    severity INTEGER NOT NULL,           -- a messages.decision.Severity
    position INTEGER NOT NULL,           -- orders the items of one severity; an edit of an open item keeps it
    language TEXT,
    status TEXT NOT NULL,                -- open, expired, or the effective judgement
    labels_json TEXT NOT NULL,           -- the categories that flag the post
    automatic_json TEXT,                 -- the categories of its automatic decision, if any
    upheld_json TEXT,                    -- the labels that its judgement is counted as upholding, if it is counted
    is_reported INTEGER NOT NULL DEFAULT 0,
    is_excluded INTEGER NOT NULL DEFAULT 0,  -- a moderator left it out of a raid's review
    raid_id INTEGER,                     -- shared by near-duplicates
    text_hash INTEGER,                   -- shared by posts with the same normalised words
    received_at REAL NOT NULL,           -- the timestamp of the post's record
    record_offset INTEGER NOT NULL DEFAULT 0,
    scored_at REAL NOT NULL,
    queued_at REAL NOT NULL,             -- an edit of an open item keeps this
    closed_at REAL,
    scored_post_json TEXT NOT NULL,      -- the post, without its text, and its verdict
    text TEXT NOT NULL,
    UNIQUE (post_id, site)
);
CREATE INDEX items_queue
    ON items (severity DESC, position, origin, language, community, labels_json, automatic_json, raid_id)
    WHERE status = 'open';
CREATE INDEX items_expiry ON items (severity, is_reported, queued_at) WHERE status = 'open';
CREATE INDEX items_raid ON items (raid_id, language, community, labels_json) WHERE status = 'open';
CREATE INDEX items_flags ON items (id) WHERE origin = 'flag';
CREATE INDEX items_site_flags ON items (site) WHERE origin = 'flag' AND site <> '';
CREATE INDEX items_author ON items (folded_author) WHERE folded_author IS NOT NULL;
CREATE INDEX items_closed ON items (status = 'expired' AND automatic_json IS NOT NULL, closed_at)
    WHERE closed_at IS NOT NULL;

-- Identifies the `parent_post` in an item's `scored_post_json`, so that an erasure finds it.
CREATE TABLE parent_posts (
    item_id INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE,
    site TEXT NOT NULL,
    post_id TEXT,
    author TEXT,
    text_sha256 TEXT NOT NULL
);
CREATE INDEX parent_posts_post ON parent_posts (post_id) WHERE post_id IS NOT NULL;
CREATE INDEX parent_posts_author ON parent_posts (author) WHERE author IS NOT NULL;
CREATE INDEX parent_posts_text ON parent_posts (text_sha256) WHERE post_id IS NULL;

-- Maintained by triggers, so that no page has to count the open items under any filter.
CREATE TABLE open_item_counts (
    severity INTEGER NOT NULL,
    origin TEXT NOT NULL,
    language TEXT NOT NULL,
    community TEXT NOT NULL,
    labels_json TEXT NOT NULL,
    automatic_json TEXT NOT NULL,
    item_count INTEGER NOT NULL,
    PRIMARY KEY (severity, origin, language, community, labels_json, automatic_json)
) WITHOUT ROWID;
CREATE INDEX open_item_counts_empty ON open_item_counts (severity) WHERE item_count = 0;
CREATE TRIGGER count_inserted_item AFTER INSERT ON items WHEN new.status = 'open' BEGIN
    INSERT INTO open_item_counts (severity, origin, language, community, labels_json, automatic_json, item_count)
        VALUES (
            new.severity, new.origin, coalesce(new.language, ''), new.community, new.labels_json,
            coalesce(new.automatic_json, ''), 1
        )
        ON CONFLICT DO UPDATE SET item_count = item_count + 1;
END;
CREATE TRIGGER count_deleted_item AFTER DELETE ON items WHEN old.status = 'open' BEGIN
    UPDATE open_item_counts SET item_count = item_count - 1
        WHERE (severity, origin, language, community, labels_json, automatic_json) = (
            old.severity, old.origin, coalesce(old.language, ''), old.community, old.labels_json,
            coalesce(old.automatic_json, '')
        );
END;
CREATE TRIGGER count_updated_item
AFTER UPDATE OF status, severity, origin, language, community, labels_json, automatic_json ON items BEGIN
    UPDATE open_item_counts SET item_count = item_count - 1
        WHERE old.status = 'open' AND (severity, origin, language, community, labels_json, automatic_json) = (
            old.severity, old.origin, coalesce(old.language, ''), old.community, old.labels_json,
            coalesce(old.automatic_json, '')
        );
    INSERT INTO open_item_counts (severity, origin, language, community, labels_json, automatic_json, item_count)
        SELECT new.severity, new.origin, coalesce(new.language, ''), new.community, new.labels_json,
            coalesce(new.automatic_json, ''), 1
        WHERE new.status = 'open'
        ON CONFLICT DO UPDATE SET item_count = item_count + 1;
END;

-- A 512-bit Bloom filter of each open item's text, in the queue's order.
-- Until the filter is built, every bit is set, so it matches every search.
CREATE TABLE bloom_filters (
    item_severity INTEGER NOT NULL,
    item_position INTEGER NOT NULL,
    item_id INTEGER NOT NULL,
    is_built INTEGER NOT NULL DEFAULT 0,
    bits0 INTEGER NOT NULL DEFAULT -1, bits1 INTEGER NOT NULL DEFAULT -1,
    bits2 INTEGER NOT NULL DEFAULT -1, bits3 INTEGER NOT NULL DEFAULT -1,
    bits4 INTEGER NOT NULL DEFAULT -1, bits5 INTEGER NOT NULL DEFAULT -1,
    bits6 INTEGER NOT NULL DEFAULT -1, bits7 INTEGER NOT NULL DEFAULT -1,
    PRIMARY KEY (item_severity DESC, item_position, item_id)
) WITHOUT ROWID;
CREATE INDEX bloom_filters_pending ON bloom_filters (item_severity DESC, item_position, item_id)
    WHERE NOT is_built;
CREATE TRIGGER insert_bloom_filter AFTER INSERT ON items WHEN new.status = 'open' BEGIN
    INSERT INTO bloom_filters (item_severity, item_position, item_id) VALUES (new.severity, new.position, new.id);
END;
CREATE TRIGGER delete_bloom_filter AFTER DELETE ON items WHEN old.status = 'open' BEGIN
    DELETE FROM bloom_filters WHERE (item_severity, item_position, item_id) = (old.severity, old.position, old.id);
END;
CREATE TRIGGER reset_bloom_filter AFTER UPDATE OF status, severity, position, text ON items BEGIN
    DELETE FROM bloom_filters WHERE (item_severity, item_position, item_id) = (old.severity, old.position, old.id);
    INSERT INTO bloom_filters (item_severity, item_position, item_id)
        SELECT new.severity, new.position, new.id WHERE new.status = 'open';
END;

CREATE TABLE reports (
    item_id INTEGER NOT NULL REFERENCES items ON DELETE CASCADE,
    reporter_hash BLOB,                  -- only to count each reporter once
    reason TEXT,
    UNIQUE (item_id, reporter_hash)
);

CREATE TABLE claims (
    item_id INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE,
    claim_token TEXT NOT NULL,
    session_hash BLOB NOT NULL,
    tab_id TEXT NOT NULL DEFAULT '',
    expires_at REAL NOT NULL
);
CREATE INDEX claims_token ON claims (claim_token);
CREATE INDEX claims_tab ON claims (session_hash, tab_id);

-- The results of recent claims, so that a request whose response was lost can be repeated.
CREATE TABLE resolved_claims (
    claim_token TEXT PRIMARY KEY,
    request_sha256 TEXT NOT NULL,
    review_id INTEGER NOT NULL,
    post_count INTEGER NOT NULL,
    expires_at REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE queue_filters (moderator TEXT PRIMARY KEY, filter_json TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE skips (
    item_id INTEGER NOT NULL REFERENCES items ON DELETE CASCADE,
    moderator TEXT NOT NULL,
    expires_at REAL NOT NULL,
    PRIMARY KEY (item_id, moderator)
) WITHOUT ROWID;

-- Hashes of what was deleted, erased or replaced, so that a replay cannot restore it.
CREATE TABLE tombstones (
    digest BLOB PRIMARY KEY,
    kind TEXT NOT NULL,                  -- a tombstones.TombstoneKind
    revision INTEGER NOT NULL,           -- it covers the revisions up to this one
    nonce INTEGER NOT NULL DEFAULT 0,    -- changes when it is renewed, which tells a restore what a backup lacks
    created_at REAL NOT NULL,
    repeated_from REAL,                  -- the times before `created_at` that the clock has shown again since
    repeated_until REAL
) WITHOUT ROWID;
CREATE INDEX tombstones_temporary ON tombstones (created_at) WHERE kind IN ('deleted', 'superseded', 'record');
CREATE INDEX tombstones_timed ON tombstones (created_at) WHERE kind IN ('erased', 'author');

-- Deleted posts that have labels. Retention deletes those labels, unless they are against the post.
CREATE TABLE deleted_posts (
    site TEXT NOT NULL,
    post_id TEXT NOT NULL,
    revision INTEGER NOT NULL,
    deleted_at REAL NOT NULL,
    PRIMARY KEY (post_id, site)
) WITHOUT ROWID;
CREATE INDEX deleted_posts_time ON deleted_posts (deleted_at);

-------------------------------------------------------------------------------------- Labels and decisions

-- The label log. A row is a label or a retraction, and only erasure, retention and a discard delete it.
CREATE TABLE labels (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT UNIQUE,
    retracted_id TEXT UNIQUE,
    review_id INTEGER,                   -- shared by the labels of one review, such as a raid's
    site TEXT NOT NULL DEFAULT '',
    post_id TEXT,
    revision INTEGER,
    text_sha256 TEXT,                    -- NULL until the post arrives, if the label does not name its text
    community TEXT,
    author TEXT,                         -- as the label gives it
    note TEXT,
    categories_json TEXT,                -- {category: true or false}; an omitted category is unknown
    judgement TEXT,                      -- a messages.decision.Judgement; NULL if the label decides nothing
    moderator TEXT NOT NULL,
    source TEXT NOT NULL,                -- the name of the token or topic that delivered it
    labelled_at REAL NOT NULL,
    logged_at REAL NOT NULL,
    CHECK ((id IS NULL) <> (retracted_id IS NULL))
);
CREATE INDEX labels_post ON labels (post_id, site, revision);
CREATE INDEX labels_author ON labels (author) WHERE author IS NOT NULL;
CREATE INDEX labels_time ON labels (logged_at);
CREATE INDEX labels_review ON labels (review_id);
CREATE INDEX labels_moderator ON labels (moderator, review_id);
CREATE TRIGGER reject_label_update BEFORE UPDATE ON labels
WHEN old.text_sha256 IS NOT NULL OR new.text_sha256 IS NULL BEGIN
    SELECT raise(ABORT, 'the label log is append-only');
END;

-- A label's copy of its post. It outlives the item, and is missing until the post arrives.
CREATE TABLE labelled_posts (
    seq INTEGER PRIMARY KEY REFERENCES labels ON DELETE CASCADE,
    author TEXT,
    community TEXT,
    language TEXT,
    origin TEXT,                         -- NULL for a post that was never queued
    sampling_probability REAL,
    model TEXT,
    scores_json TEXT,                    -- {category: probability}; NULL unless the post was scored
    uncorrected_scores_json TEXT,        -- NULL if no correction was applied
    text TEXT NOT NULL
);
CREATE INDEX labelled_posts_author ON labelled_posts (author) WHERE author IS NOT NULL;

CREATE VIEW unretracted_labels AS
    SELECT * FROM labels
    WHERE id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM labels AS later WHERE later.retracted_id = labels.id);

-- Labels that no later label of the same subject supersedes. A judgement supersedes any label, and a label that
-- decides nothing is also superseded by one that repeats its values.
CREATE VIEW effective_labels AS
    SELECT * FROM unretracted_labels AS label
    WHERE NOT EXISTS (
        SELECT 1 FROM unretracted_labels AS later
        WHERE later.post_id = label.post_id AND later.site = label.site AND later.revision = label.revision
            AND later.text_sha256 IS label.text_sha256 AND later.seq > label.seq
            AND (later.judgement IS NOT NULL OR label.judgement IS NULL
                AND json_patch(later.categories_json, label.categories_json) = json(later.categories_json))
    );

-- What models train on. A review that resolved a raid contributes one label, and a repeated value none.
CREATE VIEW training_labels AS
    SELECT seq, categories_json, text, language, labelled_posts.community, origin, sampling_probability
    FROM effective_labels AS label JOIN labelled_posts USING (seq)
    WHERE NOT EXISTS (
        SELECT 1 FROM effective_labels AS earlier
        WHERE earlier.review_id = label.review_id AND earlier.seq < label.seq
    ) AND (label.judgement IS NOT NULL OR NOT EXISTS (
        SELECT 1 FROM effective_labels AS earlier
        WHERE earlier.post_id = label.post_id AND earlier.site = label.site AND earlier.revision = label.revision
            AND earlier.text_sha256 = label.text_sha256 AND earlier.seq < label.seq
            AND json_patch(earlier.categories_json, label.categories_json) = json(earlier.categories_json)
    ));

-- Incremented whenever `training_labels` may have changed other than by an append, which requires a replay.
CREATE TABLE label_log_version (version INTEGER NOT NULL);
INSERT INTO label_log_version (version) VALUES (0);
CREATE TRIGGER increment_version_on_label AFTER INSERT ON labels WHEN new.retracted_id IS NOT NULL OR EXISTS (
    SELECT 1 FROM labels WHERE post_id = new.post_id AND site = new.site AND revision = new.revision AND seq < new.seq
) BEGIN
    UPDATE label_log_version SET version = version + 1;
END;
CREATE TRIGGER increment_version_on_late_post BEFORE INSERT ON labelled_posts
WHEN new.seq <= (SELECT max(seq) FROM labelled_posts) BEGIN
    UPDATE label_log_version SET version = version + 1;
END;

-- The decision log, which is also the outbox of the `decisions` topic.
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    site TEXT NOT NULL DEFAULT '',
    post_id TEXT NOT NULL,
    revision INTEGER NOT NULL,
    text_sha256 TEXT,
    community TEXT,
    author TEXT,
    language TEXT,
    outcome TEXT NOT NULL,
    cause TEXT,
    is_automatic INTEGER NOT NULL DEFAULT 0,
    has_label_retention INTEGER NOT NULL,  -- it, or an earlier decision on the post, is against the post
    note TEXT,
    categories_json TEXT NOT NULL,
    supersedes INTEGER,
    moderator TEXT,
    decided_at REAL NOT NULL
);
CREATE INDEX decisions_post ON decisions (post_id, site, revision);
CREATE INDEX decisions_author ON decisions (author, site) WHERE author IS NOT NULL;
CREATE INDEX decisions_site ON decisions (site) WHERE site <> '';
CREATE INDEX decisions_time ON decisions (has_label_retention, decided_at);

-- The last id that Kafka has acknowledged.
CREATE TABLE outbox_offsets (topic TEXT PRIMARY KEY, last_id INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO outbox_offsets (topic, last_id) VALUES ('decisions', 0);

--------------------------------------------------------------------------------------------- Statistics

-- Anonymous counters by minute (interval 60), by hour (3600) and for all time (0).
CREATE TABLE counters (
    interval_seconds INTEGER NOT NULL,
    start_time INTEGER NOT NULL,
    name TEXT NOT NULL,
    value REAL NOT NULL,
    PRIMARY KEY (interval_seconds, start_time, name)
) WITHOUT ROWID;

-- A bounded priority sample of score vectors per stratum (start_time, category_names_json, language).
CREATE TABLE score_samples (
    id INTEGER PRIMARY KEY,
    start_time INTEGER NOT NULL,         -- of the hour
    category_names_json TEXT NOT NULL,
    language TEXT NOT NULL,
    priority REAL NOT NULL,
    weight REAL NOT NULL,                -- the number of posts that it represented in its worker's sample
    community TEXT,
    scores BLOB NOT NULL                 -- little-endian float32: the corrected, then the uncorrected scores
);
CREATE INDEX score_samples_stratum ON score_samples (start_time, category_names_json, language, priority);

-- The sequence number of each worker's last statistics, so that a replay is not counted again.
CREATE TABLE workers (id TEXT PRIMARY KEY, sequence INTEGER NOT NULL, seen_at REAL NOT NULL) WITHOUT ROWID;

-------------------------------------------------------------------------------------- Policy and access

-- Every policy that has been in force. The highest number is the current one.
CREATE TABLE policies (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    actor TEXT,                          -- NULL for the policy from the settings
    created_at REAL,
    policy_json TEXT NOT NULL
);

CREATE TABLE tokens (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    digest BLOB NOT NULL UNIQUE,
    created_at REAL NOT NULL,
    revoked_at REAL
);
CREATE UNIQUE INDEX tokens_name ON tokens (name) WHERE revoked_at IS NULL;

CREATE TABLE logins (
    digest BLOB PRIMARY KEY,
    token_id INTEGER NOT NULL REFERENCES tokens,
    kind TEXT NOT NULL,                  -- link or session
    expires_at REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE activity_log (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    logged_at REAL NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX activity_log_time ON activity_log (logged_at);

----------------------------------------------------------------------------------------------- Learning

-- The registry. A retrained bundle was trained on the labels from `first_seq` to `cutoff_seq`.
CREATE TABLE bundles (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    version TEXT,                        -- NULL, like the digest, until its retrain has finished
    digest TEXT,
    status TEXT NOT NULL,
    cause TEXT NOT NULL,                 -- base, import, or why it was retrained
    note TEXT NOT NULL DEFAULT '',
    label_count INTEGER NOT NULL DEFAULT 0,
    first_seq INTEGER NOT NULL DEFAULT 0,
    cutoff_seq INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL,
    promoted_at REAL
);
CREATE UNIQUE INDEX bundles_live ON bundles (status) WHERE status = 'live';
CREATE VIEW usable_bundles AS SELECT * FROM bundles WHERE status NOT IN ('barred', 'failed', 'dropped');

-- A request is ready once `min_label_count` training labels follow `after_seq`.
CREATE TABLE retrain_requests (
    cause TEXT PRIMARY KEY,
    after_seq INTEGER NOT NULL,
    min_label_count INTEGER NOT NULL
);

-- A stored procedure: inserting a removed label's `seq` bars every bundle that was trained on it.
CREATE VIEW removed_labels AS SELECT NULL AS seq;
CREATE TRIGGER bar_bundles INSTEAD OF INSERT ON removed_labels BEGIN
    INSERT INTO retrain_requests (cause, after_seq, min_label_count) SELECT 'removal', 0, 0
        WHERE 'removal' NOT IN (SELECT cause FROM retrain_requests) AND EXISTS (
            SELECT 1 FROM bundles
            WHERE new.seq BETWEEN first_seq AND cutoff_seq AND status IN ('training', 'waiting', 'live')
        );
    UPDATE bundles SET status = 'barred', note = 'It learned a label that has since been removed.'
        WHERE id IN (SELECT id FROM usable_bundles WHERE new.seq BETWEEN first_seq AND cutoff_seq);
END;
CREATE TRIGGER handle_retracted_label AFTER INSERT ON labels WHEN new.retracted_id IS NOT NULL BEGIN
    INSERT INTO removed_labels (seq) SELECT seq FROM labels WHERE id = new.retracted_id;
END;
CREATE TRIGGER handle_deleted_label AFTER DELETE ON labels WHEN old.id IS NOT NULL BEGIN
    UPDATE label_log_version SET version = version + 1;
    INSERT INTO removed_labels (seq)
        SELECT old.seq WHERE NOT EXISTS (SELECT 1 FROM labels WHERE retracted_id = old.id);
END;

CREATE TABLE drifts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    detected_at REAL NOT NULL,
    language TEXT NOT NULL,
    signal TEXT NOT NULL,
    mean_before REAL NOT NULL,
    mean_after REAL NOT NULL
);
CREATE TABLE drift_terms (drift_id INTEGER NOT NULL REFERENCES drifts ON DELETE CASCADE, term TEXT NOT NULL);


----------------------------------------------------------------------------------------------- Webhooks

-- The configured webhooks and platforms. A removed one keeps its deliveries for a week, in case it returns.
CREATE TABLE receivers (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    receives_flags INTEGER NOT NULL,
    receives_decisions INTEGER NOT NULL,
    site TEXT,                           -- a platform gets only the decisions on its own posts
    delivered_count INTEGER NOT NULL DEFAULT 0,
    rejected_count INTEGER NOT NULL DEFAULT 0,
    failure_count INTEGER NOT NULL DEFAULT 0,
    last_error TEXT,
    last_delivered_at REAL,
    removed_at REAL
);

-- The flags and decisions that a receiver has not acknowledged, in order.
CREATE TABLE deliveries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    receiver_id INTEGER NOT NULL REFERENCES receivers ON DELETE CASCADE,
    item_id INTEGER REFERENCES items ON DELETE CASCADE,
    decision_id INTEGER REFERENCES decisions ON DELETE CASCADE,
    created_at REAL NOT NULL,
    CHECK ((item_id IS NULL) <> (decision_id IS NULL))
);
CREATE INDEX deliveries_receiver ON deliveries (receiver_id);
CREATE INDEX deliveries_item ON deliveries (item_id) WHERE item_id IS NOT NULL;
CREATE INDEX deliveries_decision ON deliveries (decision_id) WHERE decision_id IS NOT NULL;
CREATE TRIGGER add_flag_deliveries AFTER INSERT ON items WHEN new.origin = 'flag' BEGIN
    INSERT INTO deliveries (receiver_id, item_id, created_at)
        SELECT id, new.id, new.scored_at FROM receivers WHERE receives_flags;
END;
CREATE TRIGGER update_flag_deliveries AFTER UPDATE OF origin ON items WHEN new.origin <> old.origin BEGIN
    DELETE FROM deliveries WHERE item_id = new.id;
    INSERT INTO deliveries (receiver_id, item_id, created_at)
        SELECT id, new.id, new.scored_at FROM receivers WHERE receives_flags AND new.origin = 'flag';
END;
CREATE TRIGGER add_decision_deliveries AFTER INSERT ON decisions BEGIN
    INSERT INTO deliveries (receiver_id, decision_id, created_at)
        SELECT id, new.id, new.decided_at FROM receivers WHERE receives_decisions AND coalesce(site = new.site, 1);
END;

-- What flagpost has done on a platform and can reverse. A row is written before the request is sent.
CREATE TABLE platform_actions (
    site TEXT NOT NULL,
    post_id TEXT NOT NULL,
    action TEXT NOT NULL,                -- hide or report
    remote_id TEXT,                      -- NULL until the platform has confirmed it
    PRIMARY KEY (post_id, site, action)
) WITHOUT ROWID;
CREATE TRIGGER delete_platform_actions AFTER DELETE ON decisions
WHEN NOT EXISTS (SELECT 1 FROM decisions WHERE post_id = old.post_id AND site = old.site) BEGIN
    DELETE FROM platform_actions WHERE post_id = old.post_id AND site = old.site;
END;
