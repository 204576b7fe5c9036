groups:
  - name: flagpost
    rules:
      - alert: ServeDown
        expr: absent(up{job="serve"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: serve does not respond. Workers keep running, and their flags accumulate in Kafka.

      - alert: NoWorkers
        expr: absent(up{job="worker"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker responds, so no posts are being scored.

      - alert: KafkaDown
        expr: flagpost_kafka_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: serve cannot read the topics' offsets.

      # Relative to throughput, because a high-volume feed consumes a lag of thousands within seconds.
      - alert: PostsLagging
        expr: >-
          flagpost_topic_lag{topic="posts"}
          > 100 + 60 * scalar(sum(rate(flagpost_worker_posts_total[5m])) or vector(0))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Consumer lag on posts exceeds one minute. Add workers, or lower the effort.

      - alert: DeskLagging
        expr: flagpost_topic_lag{topic=~"review|labels"} > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Consumer lag on {{ $labels.topic }} exceeds 1,000 records. Check the disk and the log of serve.

      # The series is absent while Kafka is down, which must not resolve the alert.
      - alert: DeadLetters
        expr: >-
          last_over_time(flagpost_topic_records{topic="dead-letters"}[30m])
          > min_over_time(flagpost_topic_records{topic="dead-letters"}[30m])
        labels: {severity: warning}
        annotations:
          summary: Invalid records were rejected. `flagpost tail dead-letters` shows the reasons, and `flagpost resend` retries or discards them.

      - alert: Drift
        expr: increase(flagpost_drifts_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.signal }} has changed in {{ $labels.language }}. See the console's Models page."

      - alert: Backlog
        expr: sum(flagpost_backlog{severity!~"low|audit"}) > 1000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 1,000 severe items are waiting for moderators.

      - alert: WorkerBehind
        expr: flagpost_worker_behind == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker has not loaded the live bundle or its correction. Its log has the cause.

      # Service discovery drops a dead worker's target, so `up == 0` alone would miss it.
      - alert: WorkerDown
        expr: >-
          (up{job="worker"} == 0)
          or (count(up{job="worker"}) < max_over_time(count(up{job="worker"} == 1)[30m:1m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker does not respond, or fewer run than in the last 30 minutes.

      - alert: NoPosts
        expr: sum(rate(flagpost_posts_total[5m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No post has been scored for 20 minutes. Check the feed or the producer.

      - alert: FlagsDelayed
        expr: histogram_quantile(0.95, sum by (le) (rate(flagpost_flag_latency_seconds_bucket[5m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of flags are published more than 30 seconds after their post was produced.

      - alert: PartitionStalled
        expr: flagpost_topic_lag_seconds{topic=~"posts|review|labels"} > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The oldest unread record on {{ $labels.topic }} is over 5 minutes old.

      - alert: RecordsLost
        expr: increase(flagpost_records_lost_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted records on {{ $labels.topic }} before they were read. The log has the offsets.

      - alert: StoreFailing
        expr: flagpost_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: serve cannot use its store. Its log has the cause.

      - alert: ServerErrors
        expr: >-
          sum(rate(flagpost_http_requests_total{status=~"500|502|503|507"}[5m]))
          > 0.05 * sum(rate(flagpost_http_requests_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the requests to serve fail with a server error.

      - alert: SevereItemWaiting
        expr: flagpost_oldest_item_age_seconds{severity=~"threat|hate"} > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: An item of severity {{ $labels.severity }} has waited over 4 hours for a moderator.

      - alert: ItemsExpired
        expr: increase(flagpost_expired_total{severity!~"audit"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Items of severity {{ $labels.severity }} left the queue unreviewed.

      - alert: ClockStepped
        expr: flagpost_clock_step_seconds != 0
        labels: {severity: warning}
        annotations:
          summary: The clock of serve has stepped, so retention is paused. Check the time synchronisation.

      - alert: WebhookStalled
        expr: flagpost_webhook_oldest_pending_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: An event for {{ $labels.receiver }} has been undelivered for over 15 minutes.

      - alert: WebhookRejected
        expr: increase(flagpost_webhook_rejected_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.receiver }} refused an action permanently. The log of serve has the cause."

      - alert: RetrainFailed
        expr: flagpost_retrain_failed == 1
        labels: {severity: warning}
        annotations:
          summary: The latest retrain or import failed. The console's Models page has the cause.

      - alert: LearnerPaused
        expr: flagpost_learner_paused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The correction for {{ $labels.head }} in {{ $labels.language }} is paused. Check the recent labels.
