"""Runs the `flagpost` command in subprocesses, as a user does."""

import json
import os
import re
import resource
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
from kafka import KafkaProducer

INSULT = "You are a stupid worthless idiot"
HARMLESS = "The weather is lovely in the park today"
INSTRUMENTED_WORKER = [Path(__file__).with_name("instrumented_worker.py")]
"""A `program` for `start_process` that can be made slow or made to fail."""


def wait_until(condition, timeout_seconds=180):
    """Poll `condition` and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.05)
    return result


def limit_file_size(popen, max_bytes):
    """Simulate a full disk: the process cannot write past `max_bytes` in any file. Linux only."""
    resource.prlimit(popen.pid, resource.RLIMIT_FSIZE, (max_bytes, resource.RLIM_INFINITY))


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_posts(path, posts):
    path.write_text("".join(json.dumps(post) + "\n" for post in posts))
    return path


class RunningProcess:
    """A background process whose output goes to `log_path`."""

    def __init__(self, popen, log_path):
        self.popen = popen
        self._log_path = log_path

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log or self.popen.poll() is not None)
        assert text in self.log, self.log
        return self

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        """Send SIGTERM and return the exit code."""
        self.popen.terminate()
        return self.popen.wait(60)


class RunningServer:
    """A running `serve`, with HTTP clients for each role."""

    def __init__(self, flagpost, process):
        self.flagpost = flagpost
        self.process = process.wait_for_log("link")
        self.url = re.search(r"serving (\S+)", process.log)[1]

    def create_client(self, role="admin", name=None):
        token = self.flagpost.get_token(role, name)
        return self.create_anonymous_client(headers={"Authorization": f"Bearer {token}"})

    def create_anonymous_client(self, **options):
        client = httpx.Client(base_url=self.url, timeout=180, trust_env=False, **options)
        return self.flagpost.exit_stack.enter_context(closing(client))

    def send_posts(self, *posts):
        assert self.create_client().post("/v1/posts", json={"posts": posts}).status_code == 200

    def read_feed(self, feed):
        """Return every item of `feed`, which is "flags" or "decisions"."""
        client, items, cursor = self.create_client(), [], 0
        while (page := client.get(f"/v1/{feed}", params={"after": cursor, "limit": 1000}).json())[feed]:
            items, cursor = items + page[feed], page["next"]
        return items

    def get_outcomes(self):
        """Return the outcome of the latest decision, by post id."""
        return {decision["post_id"]: decision["outcome"] for decision in self.read_feed("decisions")}

    def export_labels(self):
        return parse_json_lines(self.create_client().get("/v1/labels").text)


class FlagpostCommand:
    """The command, run in `directory`. Keyword arguments are settings, passed as `FLAGPOST_*` variables."""

    def __init__(self, directory, **settings):
        self.directory = directory
        self.settings = settings
        self.exit_stack = ExitStack()
        self._processes = []
        self._tokens = {}

    def _build_popen_options(self, arguments, settings, program=None):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FLAGPOST_")}
        for name, value in (self.settings | settings).items():
            environment[f"FLAGPOST_{name.upper()}"] = str(value)
        command = [sys.executable, *(program or ("-m", "flagpost_stream")), *map(str, arguments)]
        return {"args": command, "env": environment, "cwd": self.directory}

    def __call__(self, *arguments, input="", status=0, **settings):
        """Run the command to completion, and assert that its exit code is `status`."""
        options = self._build_popen_options(arguments, settings)
        result = subprocess.run(**options, input=input, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result

    def run_failing(self, *arguments, **settings):
        """Assert that the command exits with code 1 and one line on stderr, and return that line."""
        (line,) = self(*arguments, status=1, **settings).stderr.splitlines()
        return line

    def start_process(self, *arguments, stdin=subprocess.DEVNULL, stdout=None, program=None, **settings):
        """Start the command, or the Python arguments in `program`, in the background."""
        log_path = self.directory / f"process-{len(self._processes)}.log"
        with log_path.open("wb") as log:
            options = self._build_popen_options(arguments, settings, program)
            popen = subprocess.Popen(**options, stdin=stdin, stdout=stdout or log, stderr=log)
        self._processes.append(RunningProcess(popen, log_path))
        return self._processes[-1]

    def close(self):
        for process in self._processes:
            process.kill()
        self.exit_stack.close()

    def start_server(self, **settings):
        return RunningServer(self, self.start_process("serve", **{"port": 0} | settings))

    def get_token(self, role, name=None):
        """Return the token called `name`, by default `role`, creating it on first use."""
        name = name or role
        if name not in self._tokens:
            self._tokens[name] = self("tokens", "create", name, "--role", role).stdout.strip()
        return self._tokens[name]

    def start_worker(self, **settings):
        return self.start_process("worker", **settings).wait_for_log("screening")

    def read_topic(self, topic, **settings):
        return parse_json_lines(self("tail", topic, "--no-follow", **settings).stdout)

    def get_lag(self, topic="posts", **settings):
        rows = [line.split() for line in self("topics", **settings).stdout.splitlines()]
        return next(int(row[-1]) for row in rows if row[0] == self.qualify_topic(topic))

    def wait_until_consumed(self, topic="posts", **settings):
        wait_until(lambda: self.get_lag(topic, **settings) == 0)

    def qualify_topic(self, name):
        return self.settings["topic_prefix"] + name

    def open_producer(self, **options):
        return KafkaProducer(bootstrap_servers=self.settings["kafka"], **options)

    def send_records(self, topic, values, **options):
        """Send `values`, each a dict or raw bytes, to partition 0 of `topic`."""
        with self.open_producer(**options) as producer:
            for value in values:
                encoded = json.dumps(value).encode() if isinstance(value, dict) else value
                producer.send(self.qualify_topic(topic), encoded, b"key", partition=0).get(30)
