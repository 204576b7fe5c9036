"""Every decision reaches a webhook, in order, although `serve` and the receiver are killed at random."""

import json
import os
import random
import threading
from itertools import groupby
from pathlib import Path

import httpx
from broker import find_free_port
from support import receiver_process
from support.harness import wait_until
from support.platform_fixture import CLEAN_TEXT, write_secret_files
from support.toy_bundle import write_toy_bundle

DECISION_COUNT = int(os.environ.get("FLAGPOST_TEST_DECISIONS", "200"))
KILL_COUNT = 1 + DECISION_COUNT // 1000
"""Of each process."""


def send_labels(url, token, stopped):
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as client:

        def send_label(index):
            label = {"id": f"l{index}", "post_id": f"p{index}", "text": CLEAN_TEXT, "offensive": False}
            try:
                return client.post("/v1/labels", json=label).is_success
            except httpx.TransportError:
                return stopped.is_set()

        for index in range(DECISION_COUNT):
            wait_until(lambda index=index: stopped.is_set() or send_label(index))


def is_healthy(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).is_success
    except httpx.TransportError:
        return False


def test_every_decision_arrives_in_order_despite_kills(flagpost):
    write_secret_files(flagpost.directory)
    port, receiver_port, log_path = find_free_port(), find_free_port(), flagpost.directory / "received"
    webhook = {"url": f"http://127.0.0.1:{receiver_port}", "secret_file": "receiver.secret"}
    model = write_toy_bundle(flagpost.directory / "toy")
    flagpost.settings |= {"webhooks": json.dumps([webhook]), "port": port, "model": model, "learn": False}
    log_path.touch()
    receiver_program = [Path(receiver_process.__file__), str(receiver_port), log_path]
    starters = {
        "receiver": lambda: flagpost.start_process(program=receiver_program),
        "serve": lambda: flagpost.start_process("serve"),
    }
    processes = {name: start() for name, start in starters.items()}
    stopped = threading.Event()
    flagpost.exit_stack.callback(stopped.set)
    sender_arguments = f"http://127.0.0.1:{port}", flagpost.get_token("moderator"), stopped
    threading.Thread(target=send_labels, args=sender_arguments, daemon=True).start()

    def read_post_ids():
        return log_path.read_text().split()

    kill_indices = sorted(random.sample(range(1, DECISION_COUNT * 9 // 10), 2 * KILL_COUNT))
    for index, name in zip(
        kill_indices, random.sample([*starters] * KILL_COUNT, 2 * KILL_COUNT), strict=True
    ):
        wait_until(lambda index=index: len(read_post_ids()) >= index, 600)
        processes[name].kill()
        processes[name] = starters[name]()
    wait_until(lambda: f"p{DECISION_COUNT - 1}" in read_post_ids(), 600)
    post_ids = read_post_ids()
    print(
        f"{len(post_ids)} deliveries of {DECISION_COUNT} decisions, {2 * KILL_COUNT} kills at {kill_indices}"
    )
    assert [post_id for post_id, _ in groupby(post_ids)] == [f"p{index}" for index in range(DECISION_COUNT)]
    assert len(post_ids) <= DECISION_COUNT + 2 * KILL_COUNT
    # The last restart may come after the last delivery, and SIGTERM is handled only once `serve` is up.
    wait_until(lambda: is_healthy(port))
    assert processes["serve"].stop() == 0
