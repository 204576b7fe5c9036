"""The latency of short requests to `serve`, alone and under bulk requests of long comments. Linux only.

    python benchmarks/request_latency.py [--python OTHER_VENV/bin/python]

The short texts are the sample feed's, so they need the encoder as often as ordinary posts do.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from flagpost_stream.sources.demo import load_demo_posts

TEXTS = [post["text"] for post in load_demo_posts()]
BULK_CLIENT_COUNT = 2
BULK_TEXT_COUNT = 64
LONG_COMMENT_CHARACTERS = 1000
REQUEST_INTERVAL_SECONDS = 0.02


class Server:
    """A running `serve`."""

    def __init__(self, pid, port, token):
        self.pid, self.port, self.token = pid, port, token

    def open_connection(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=600))

    def time_request(self, connection, texts):
        """Return the seconds that `/v1/classify` takes for `texts`."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        body, start_time = json.dumps({"texts": texts}).encode(), time.perf_counter()
        connection.request("POST", "/v1/classify", body, headers)
        content = (response := connection.getresponse()).read()
        assert response.status == 200, content
        return time.perf_counter() - start_time

    def get_cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def start_server(python):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FLAGPOST_")}
    with tempfile.TemporaryDirectory() as directory:
        command, options = [python, "-m", "flagpost_stream"], {"cwd": directory, "env": environment}
        token = subprocess.check_output([*command, "tokens", "create", "a", "--role=producer"], **options)
        with subprocess.Popen([*command, "serve", "--port=0"], stdout=subprocess.PIPE, **options) as process:
            try:
                port = int(re.search(rb":(\d+)", process.stdout.readline())[1])
                yield Server(process.pid, port, token.decode().strip())
            finally:
                process.terminate()


def build_long_comment(generator):
    comment = ""
    while len(comment) < LONG_COMMENT_CHARACTERS:
        comment += generator.choice(TEXTS) + " "
    return comment


def send_bulk_requests(server, seed, stop_event):
    """Send bulk requests until `stop_event` is set, and return their latencies."""
    generator, latencies = random.Random(seed), []
    with server.open_connection() as connection:
        while not stop_event.is_set():
            texts = [build_long_comment(generator) for _ in range(BULK_TEXT_COUNT)]
            latencies.append(server.time_request(connection, texts))
    return latencies


def measure_short_requests(server, request_count, interval_seconds=0, reconnects=False):
    """Return the latencies of `request_count` requests, the wall seconds and the server's CPU seconds."""
    start_time, start_cpu_seconds, latencies = time.perf_counter(), server.get_cpu_seconds(), []
    with server.open_connection() as connection:
        for text in islice(cycle(TEXTS), request_count):
            latencies.append(server.time_request(connection, [text]))
            if reconnects:
                connection.close()
            time.sleep(interval_seconds)
    return latencies, time.perf_counter() - start_time, server.get_cpu_seconds() - start_cpu_seconds


def print_row(name, latencies, wall_seconds, cpu_seconds):
    percentiles = " | ".join(f"{value * 1000:.2f}" for value in np.percentile(latencies, [50, 99, 100]))
    print(
        f"| {name} | {len(latencies)} | {percentiles} | {wall_seconds:.1f} | {cpu_seconds:.2f} |", flush=True
    )


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="the interpreter that runs serve")
    parser.add_argument("--requests", type=int, default=500, help="short requests under load; 0 skips that")
    arguments = parser.parse_args()
    with start_server(arguments.python) as server, ThreadPoolExecutor(BULK_CLIENT_COUNT) as executor:
        measure_short_requests(server, len(TEXTS), reconnects=True)
        print("| Load | Requests | p50, ms | p99, ms | Maximum, ms | Wall, s | Server CPU, s |")
        print("|---" * 7 + "|")
        print_row("None, new connections", *measure_short_requests(server, 1000, reconnects=True))
        print_row("None", *measure_short_requests(server, 200))
        if not arguments.requests:
            return
        stop_event = threading.Event()
        clients = [
            executor.submit(send_bulk_requests, server, seed, stop_event) for seed in range(BULK_CLIENT_COUNT)
        ]
        try:
            print_row("Bulk", *measure_short_requests(server, arguments.requests, REQUEST_INTERVAL_SECONDS))
        finally:
            stop_event.set()
        bulk_latencies = [latency for client in clients for latency in client.result()]
        print(f"\n{len(bulk_latencies)} bulk requests took {np.median(bulk_latencies):.1f} s each (median).")


if __name__ == "__main__":
    run_benchmark()
