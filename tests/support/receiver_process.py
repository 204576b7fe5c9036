"""A receiver that can be killed: `receiver_process.py PORT PATH` appends each decision's post id to PATH."""

import sys
import threading
from pathlib import Path

if __name__ == "__main__":
    from mock_platforms import MockReceiver

    class LoggingReceiver(MockReceiver):
        def record_event(self, event):
            with Path(sys.argv[2]).open("a") as log:
                log.write(f"{event['data']['post_id']}\n")

    LoggingReceiver(int(sys.argv[1]))
    threading.Event().wait()
