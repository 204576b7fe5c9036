"""The `flagpost` command with faults injected into scoring.

No batch finishes while a file named `slow` is in the working directory, and a batch that contains a post
with the id `crash` raises an unexpected error.
"""

import sys
import time
from pathlib import Path

from flagpost_stream.cli import main
from flagpost_stream.worker.scoring import ScoringService

if __name__ == "__main__":
    score_batch = ScoringService.score_batch

    def score_batch_with_faults(self, batch, *arguments):
        if Path("slow").exists():
            print("in a slow batch", file=sys.stderr, flush=True)
        while Path("slow").exists():
            time.sleep(0.1)
        if any(post["id"] == "crash" for post in batch):
            raise ZeroDivisionError("injected error")
        return score_batch(self, batch, *arguments)

    ScoringService.score_batch = score_batch_with_faults
    main()
