# A single-machine deployment of flagpost. See docs/operations.md.
name: flagpost

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-flagpost: &flagpost
  <<: *service
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true

x-settings: &settings
  FLAGPOST_KAFKA: kafka:19092
  FLAGPOST_DATA_DIR: /data
  FLAGPOST_HOST: 0.0.0.0
  FLAGPOST_EFFORT: ${FLAGPOST_EFFORT:-balanced}

x-init-dependencies: &init-dependencies
  topics:
    condition: service_completed_successfully
  tokens:
    condition: service_completed_successfully

x-readiness-check: &readiness-check
  test:
    - CMD
    - python
    - -c
    - >-
      import http.client as h; c = h.HTTPConnection("127.0.0.1:8400");
      c.request("GET", "/readyz"); raise SystemExit(c.getresponse().status != 200)
  interval: 10s
  timeout: 8s
  start_period: 2m

services:
  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      CLUSTER_ID: ZmxhZ3Bvc3QtY29tcG9zZQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: STACK://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: STACK://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STACK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/19092"]
      interval: 5s
      start_period: 2m

  topics:
    <<: *flagpost
    command: [topics]
    restart: on-failure:5
    environment:
      <<: *settings
      FLAGPOST_PARTITIONS: ${FLAGPOST_PARTITIONS:-6}
    depends_on:
      kafka:
        condition: service_healthy

  # Creates, on the first start, the token that workers use for bundles and Prometheus for the metrics of serve.
  tokens:
    <<: *flagpost
    command: [tokens, create, stack, --role, worker, --file, /tokens/stack, --adopt]
    restart: "no"
    environment: *settings
    volumes: ["store:/data", "tokens:/tokens"]

  # The API, the console and the learner. It runs retraining in a subprocess, which requires PyTorch.
  serve:
    <<: *flagpost
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        EXTRAS: "[train]"
    command: [serve]
    ports: ["127.0.0.1:8400:8400"]
    environment:
      <<: *settings
      FLAGPOST_PORT: 8400
      FLAGPOST_ALLOWED_HOSTS: serve
      FLAGPOST_URL: ${FLAGPOST_URL:-}
    volumes: ["store:/data"]
    depends_on: *init-dependencies
    healthcheck: *readiness-check
    stop_grace_period: 30s

  worker:
    <<: *flagpost
    command: [worker]
    deploy:
      replicas: ${WORKERS:-2}
    environment:
      <<: *settings
      FLAGPOST_METRICS_PORT: 8400
      FLAGPOST_URL: http://serve:8400
      FLAGPOST_TOKEN_FILE: /tokens/stack
    volumes: ["tokens:/tokens:ro"]
    depends_on: *init-dependencies
    healthcheck: *readiness-check
    stop_grace_period: 30s

  # Produces sample posts. DEMO_FEED=0 disables it.
  feed:
    <<: *flagpost
    command: [produce, demo]
    deploy:
      replicas: ${DEMO_FEED:-1}
    environment: *settings
    depends_on: *init-dependencies

  prometheus:
    <<: *service
    image: prom/prometheus:v3.16.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "tokens:/tokens:ro", "prometheus:/prometheus"]
    depends_on: *init-dependencies
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      start_period: 1m

  # Anonymous and read-only: there are no accounts, so there is no default password.
  grafana:
    <<: *service
    image: grafana/grafana:13.3.2
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/flagpost.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/flagpost.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/flagpost.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/flagpost.json:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      start_period: 1m

volumes:
  kafka:
  store:
  tokens:
  prometheus:
  grafana:
