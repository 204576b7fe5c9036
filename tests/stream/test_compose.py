"""The compose stack without Docker: its file as Compose parses it, and its services as local processes."""

import json
import re
import shutil
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import httpx
import pytest
import yaml
from broker import find_free_port
from prometheus_client.parser import text_string_to_metric_families
from support.harness import INSULT, FlagpostCommand, RunningServer, wait_until
from support.training_labels import HELD_OUT_TEMPLATES, TRAINING_TEMPLATES, fill_templates

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"
ALERTS_PATH = DEPLOY_DIRECTORY / "prometheus" / "alerts.yml"
PANELS = json.loads((DEPLOY_DIRECTORY / "grafana" / "dashboard.json").read_text())["panels"]
PANEL_QUERIES = [
    target["expr"].replace("$__rate_interval", "1m") for panel in PANELS for target in panel["targets"]
]
ALERT_RULES = [rule for group in yaml.safe_load(ALERTS_PATH.read_text())["groups"] for rule in group["rules"]]
PROMETHEUS_CONFIG = yaml.safe_load((DEPLOY_DIRECTORY / "prometheus" / "prometheus.yml").read_text())
SCRAPE_JOBS = {job["job_name"]: job for job in PROMETHEUS_CONFIG["scrape_configs"]}


@pytest.fixture(scope="module")
def run_tool(require):
    def run_tool(name, *arguments):
        require([] if (executable := shutil.which(name)) else [name])
        result = subprocess.run(
            [executable, *arguments], capture_output=True, text=True, cwd=DEPLOY_DIRECTORY, env={}
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run_tool


@pytest.fixture(scope="module")
def services(run_tool):
    config = run_tool("docker-compose", "--env-file=/dev/null", "config", "--format=json")
    return json.loads(config)["services"]


class LocalStack:
    """Runs `services` as processes, with loopback addresses and with directories in place of volumes."""

    def __init__(self, services, flagpost, broker):
        self.services, self.flagpost, self.broker = services, flagpost, broker
        self.ports = {service_name: str(find_free_port()) for service_name in services}

    def translate_value(self, service_name, value):
        """Returns the local equivalent of a path or address inside the container of `service_name`."""
        for volume in self.services[service_name].get("volumes", ()):
            if Path(value).is_relative_to(volume["target"]):
                (directory := self.flagpost.directory / volume["source"]).mkdir(exist_ok=True)
                return str(directory / Path(value).relative_to(volume["target"]))
        if value.startswith("/"):
            return str(self.flagpost.directory / f"{service_name}-container{value}")
        listeners = self.services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
        if f"STACK://{value}," in listeners:
            return self.broker
        value = value.replace("//serve:8400", f"//127.0.0.1:{self.ports['serve']}")
        return re.sub(r"\b8400\b", self.ports[service_name], value).replace("0.0.0.0", "127.0.0.1")

    def get_settings(self, service_name):
        return {
            variable.removeprefix("FLAGPOST_").lower(): self.translate_value(service_name, value)
            for variable, value in self.services[service_name]["environment"].items()
        }

    def translate_arguments(self, service_name, arguments):
        return [self.translate_value(service_name, argument) for argument in arguments]

    def get_command(self, service_name):
        return self.translate_arguments(service_name, self.services[service_name]["command"])

    def run_service(self, service_name):
        self.flagpost(*self.get_command(service_name), **self.get_settings(service_name))

    def start_service(self, service_name):
        return self.flagpost.start_process(*self.get_command(service_name), **self.get_settings(service_name))

    def is_healthy(self, service_name):
        _, _, *arguments = self.services[service_name]["healthcheck"]["test"]
        command = [sys.executable, *self.translate_arguments(service_name, arguments)]
        return subprocess.run(command, capture_output=True).returncode == 0

    def get_response(self, service_name, path, **headers):
        url = f"http://127.0.0.1:{self.ports[service_name]}{path}"
        return httpx.get(url, headers=headers, trust_env=False, timeout=60).raise_for_status()

    def scrape_samples(self):
        """Returns the samples of serve and the worker, scraped as prometheus.yml specifies."""
        job = SCRAPE_JOBS["serve"]
        (target,) = job["static_configs"][0]["targets"]
        token_path = Path(self.translate_value("prometheus", job["authorization"]["credentials_file"]))
        authorization = f"Bearer {token_path.read_text().strip()}"
        text = self.get_response("serve", "/metrics", Host=target, Authorization=authorization).text
        text += self.get_response("worker", "/metrics").text
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def sum_metric(self, metric_name, **labels):
        return sum(
            sample.value
            for sample in self.scrape_samples()
            if sample.name == metric_name and labels.items() <= sample.labels.items()
        )


@pytest.fixture(scope="module")
def stack(services, broker, tmp_path_factory):
    directory, topic_prefix = tmp_path_factory.mktemp("stack"), f"stack-{uuid.uuid4().hex[:8]}."
    with closing(FlagpostCommand(directory, topic_prefix=topic_prefix, kafka=broker)) as flagpost:
        stack = LocalStack(services, flagpost, broker)
        flagpost.settings["data_dir"] = stack.get_settings("serve")["data_dir"]
        stack.run_service("topics")
        stack.run_service("tokens")
        serve, worker, stack.feed = map(stack.start_service, ("serve", "worker", "feed"))
        stack.server, stack.worker = RunningServer(flagpost, serve), worker.wait_for_log("screening")
        yield stack


def test_services_are_unprivileged_health_checked_and_published_on_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    unchecked_services = {name for name, service in services.items() if "healthcheck" not in service}
    assert unchecked_services == {"topics", "tokens", "feed"}
    assert all(service["cap_drop"] == ["ALL"] and "user" not in service for service in services.values())
    assert "\nUSER 65534:65534\n" in (DEPLOY_DIRECTORY / "Dockerfile").read_text()
    variables = [variable for service in services.values() for variable in service.get("environment", ())]
    assert not [variable for variable in variables if "PASSWORD" in variable]
    assert services["grafana"]["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    volumes = [volume for service in services.values() for volume in service.get("volumes", ())]
    bind_mounts = [volume for volume in volumes if volume["type"] == "bind"]
    assert all(Path(mount["source"]).exists() and mount["read_only"] for mount in bind_mounts)
    (discovery,) = SCRAPE_JOBS["worker"]["dns_sd_configs"]
    assert str(discovery["port"]) == services[discovery["names"][0]]["environment"]["FLAGPOST_METRICS_PORT"]


def test_images_have_the_python_and_kafka_versions_that_the_tests_use(services):
    python_version = (DEPLOY_DIRECTORY.parent / ".python-version").read_text().strip()
    assert f"\nFROM python:{python_version}-slim\n" in (DEPLOY_DIRECTORY / "Dockerfile").read_text()
    kafka_version = services["kafka"]["image"].removeprefix("apache/kafka:")
    assert f"<version>{kafka_version}</version>" in (DEPLOY_DIRECTORY / "kafka" / "pom.xml").read_text()


def test_prometheus_accepts_its_config_and_the_dashboard_queries(run_tool, tmp_path):
    run_tool("promtool", "check", "config", "--syntax-only", "prometheus/prometheus.yml")
    rules = [{"record": f"panel{index}", "expr": query} for index, query in enumerate(PANEL_QUERIES)]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    run_tool("promtool", "check", "rules", tmp_path / "panels.yml")


HEALTHY_SERIES = {
    'up{job="serve"}': "1x40",
    'up{job="worker"}': "1x40",
    "flagpost_kafka_up": "1x40",
    "flagpost_worker_posts_total": "0+60000x40",
    'flagpost_topic_lag{topic="posts"}': "5000x40",
    'flagpost_topic_lag{topic="review"}': "20x40",
    'flagpost_topic_records{topic="dead-letters"}': "3x40",
    "flagpost_drifts_total": "2x40",
    'flagpost_backlog{severity="low"}': "90000x40",
    'flagpost_backlog{severity="audit"}': "2000x40",
    "flagpost_worker_behind": "0x40",
    'up{job="worker",instance="second"}': "1x40",
    "flagpost_posts_total": "0+60000x40",
    'flagpost_flag_latency_seconds_bucket{le="1"}': "0+100x40",
    'flagpost_flag_latency_seconds_bucket{le="300"}': "0+100x40",
    'flagpost_flag_latency_seconds_bucket{le="+Inf"}': "0+100x40",
    'flagpost_topic_lag_seconds{topic="posts"}': "5x40",
    'flagpost_topic_lag_seconds{topic="dead-letters"}': "9000x40",
    "flagpost_records_lost_total": "0x40",
    "flagpost_store_up": "1x40",
    'flagpost_http_requests_total{status="200"}': "0+100x40",
    'flagpost_http_requests_total{status="503"}': "0+1x40",
    'flagpost_oldest_item_age_seconds{severity="threat"}': "600x40",
    'flagpost_oldest_item_age_seconds{severity="low"}': "500000x40",
    'flagpost_expired_total{severity="audit"}': "0+1x40",
    "flagpost_clock_step_seconds": "0x40",
    "flagpost_webhook_oldest_pending_seconds": "60x40",
    "flagpost_webhook_rejected_total": "2x40",
    "flagpost_retrain_failed": "0x40",
    "flagpost_learner_paused": "0x40",
}
FAILURE_SERIES = {
    "ServeDown": {'up{job="serve"}': "0x40"},
    "NoWorkers": {'up{job="worker"}': "1", 'up{job="worker",instance="second"}': "1"},
    "KafkaDown": {"flagpost_kafka_up": "0x40"},
    "PostsLagging": {"flagpost_worker_posts_total": "0+600x40"},
    "DeskLagging": {'flagpost_topic_lag{topic="review"}': "0+500x40"},
    "DeadLetters": {'flagpost_topic_records{topic="dead-letters"}': "3x30 4x10"},
    "Drift": {"flagpost_drifts_total": "0x30 1x10"},
    "Backlog": {f'flagpost_backlog{{severity="{name}"}}': "400x40" for name in ("high", "hate", "threat")},
    "WorkerBehind": {"flagpost_worker_behind": "1x40"},
    "WorkerDown": {'up{job="worker",instance="second"}': "1x20 0x20"},
    "NoPosts": {"flagpost_posts_total": "500x40"},
    "FlagsDelayed": {'flagpost_flag_latency_seconds_bucket{le="1"}': "0+50x40"},
    "PartitionStalled": {'flagpost_topic_lag_seconds{topic="posts"}': "0+60x40"},
    "RecordsLost": {"flagpost_records_lost_total": "0x30 100x10"},
    "StoreFailing": {"flagpost_store_up": "0x40"},
    "ServerErrors": {'flagpost_http_requests_total{status="503"}': "0+20x40"},
    "SevereItemWaiting": {'flagpost_oldest_item_age_seconds{severity="threat"}': "20000x40"},
    "ItemsExpired": {'flagpost_expired_total{severity="threat"}': "0x30 1x10"},
    "ClockStepped": {"flagpost_clock_step_seconds": "-60x40"},
    "WebhookStalled": {"flagpost_webhook_oldest_pending_seconds": "0+60x40"},
    "WebhookRejected": {"flagpost_webhook_rejected_total": "0x30 1x10"},
    "RetrainFailed": {"flagpost_retrain_failed": "1x40"},
    "LearnerPaused": {"flagpost_learner_paused": "1x40"},
}


def build_alert_test(changed_series, expected_alerts):
    """Returns a promtool test case in which exactly `expected_alerts` fire."""
    series = HEALTHY_SERIES | changed_series
    expected_samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in expected_alerts]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "40m", "exp_samples": expected_samples}],
    }


def test_each_alert_fires_only_for_its_own_failure(run_tool, tmp_path):
    tests = [build_alert_test(FAILURE_SERIES[rule["alert"]], [rule["alert"]]) for rule in ALERT_RULES]
    tests.append(build_alert_test({}, []))
    (tmp_path / "alerts.yml").write_text(json.dumps({"rule_files": [str(ALERTS_PATH)], "tests": tests}))
    run_tool("promtool", "test", "rules", tmp_path / "alerts.yml")


def test_alerts_and_rate_panel_survive_absent_series(run_tool, tmp_path):
    kafka_outage = {
        'flagpost_topic_records{topic="dead-letters"}': "3x25 4x3 stale",
        "flagpost_kafka_up": "1x29 0x10",
    }
    tests = [
        build_alert_test(kafka_outage, ["DeadLetters", "KafkaDown"]),
        build_alert_test({'up{job="worker",instance="second"}': "1x20 stale"}, ["WorkerDown"]),
        {"promql_expr_test": [{"expr": PANEL_QUERIES[0], "exp_samples": [{"labels": "{}", "value": 0}]}]},
    ]
    (tmp_path / "alerts.yml").write_text(json.dumps({"rule_files": [str(ALERTS_PATH)], "tests": tests}))
    run_tool("promtool", "test", "rules", tmp_path / "alerts.yml")


def test_services_pass_their_health_checks(stack):
    assert stack.is_healthy("serve")
    assert stack.is_healthy("worker")
    assert stack.get_response("worker", "/healthz").json() == {"status": "ok"}


def test_restart_keeps_the_worker_token(stack):
    token_path = Path(stack.get_settings("worker")["token_file"])
    token = token_path.read_text()
    stack.run_service("tokens")
    assert (token_path.read_text(), token_path.stat().st_mode & 0o777) == (token, 0o600)
    assert stack.get_response("serve", "/v1/policy", Authorization=f"Bearer {token.strip()}").json()["number"]


def test_post_becomes_a_flag_and_labels_change_a_verdict(stack):
    def list_flagged_ids():
        return [flag["post"]["id"] for flag in stack.server.read_feed("flags")]

    def is_flagged(text):
        """Sends a flagged sentinel after `text` on the same partition, so that a missing flag is final."""
        post_id, sentinel_id = uuid.uuid4().hex, uuid.uuid4().hex
        posts = [{"id": post_id, "text": text}, {"id": sentinel_id, "text": INSULT}]
        stack.flagpost.send_records("posts", posts)
        wait_until(lambda: sentinel_id in list_flagged_ids())
        return post_id in list_flagged_ids()

    demo_id = wait_until(lambda: [post_id for post_id in list_flagged_ids() if post_id.startswith("demo")])[0]
    stack.flagpost.send_records("labels", [{"post_id": demo_id, "offensive": True}])
    wait_until(lambda: stack.server.get_outcomes().get(demo_id) == "offensive")

    held_out_text = HELD_OUT_TEMPLATES[0].format("quimple")
    assert not is_flagged(held_out_text)
    training_texts = fill_templates(TRAINING_TEMPLATES, "quimple")
    labels = [{"post_id": text, "text": text, "offensive": True} for text in training_texts]
    stack.flagpost.send_records("labels", labels)
    wait_until(lambda: is_flagged(held_out_text))
    flagged_count = stack.sum_metric("flagpost_worker_flagged_total")
    assert stack.sum_metric("flagpost_worker_posts_total") > flagged_count >= 3
    assert stack.sum_metric("flagpost_worker_behind") == 0


def test_every_metric_and_label_in_the_dashboard_and_alerts_exists(stack):
    def scrape_with_topic_metrics():
        samples = stack.scrape_samples()
        return samples if any("topic" in sample.labels for sample in samples) else None

    stack.flagpost.send_records("labels", [{"post_id": "any", "text": INSULT, "offensive": True}])
    stack.flagpost.send_records("posts", [b"not JSON"])
    wait_until(lambda: stack.sum_metric("flagpost_topic_records", topic="dead-letters") == 1)
    wait_until(lambda: all(map(stack.sum_metric, ("flagpost_decisions_total", "flagpost_learner_labels"))))
    samples = wait_until(scrape_with_topic_metrics)
    for query in [*PANEL_QUERIES, *(rule["expr"] for rule in ALERT_RULES)]:
        selectors = re.findall(r"\b((?:flagpost|process)_\w+)(?:\{(.*?)\})?", query)
        assert selectors or re.search(r"\b(up|ALERTS)\{", query)
        grouping_labels = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))) - {"instance"}
        for metric_name, matchers in selectors:
            label_sets = [sample.labels for sample in samples if sample.name == metric_name]
            if metric_name.startswith("flagpost_webhook_"):
                # The stack has no receiver, so these families have no series.
                assert f"# TYPE {metric_name} " in stack.server.create_client().get("/metrics").text
                continue
            assert label_sets, metric_name
            assert grouping_labels <= label_sets[0].keys(), query
            for label, values in re.findall(r'(\w+)(?:=~?|!~)"(.*?)"', matchers):
                assert set(values.split("|")) <= {labels[label] for labels in label_sets}, query


def test_token_file_never_overwrites_other_content(flagpost, tmp_path):
    (tmp_path / "notes").write_text("mine")
    message = flagpost.run_failing("tokens", "create", "a", "--role=worker", "--file=notes")
    assert "contains another token or other data" in message
    assert (tmp_path / "notes").read_text() == "mine"
    assert flagpost("tokens", "list").stdout == ""
