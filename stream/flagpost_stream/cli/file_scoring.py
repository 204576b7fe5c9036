"""Classifies a file in one or several processes, and writes the verdicts in input order."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain

from flagpost import Classifier, Verdicts
from flagpost.errors import FlagpostError
from flagpost.io.records import Record
from flagpost_stream.cli.output_file import TERMINATION_SIGNALS
from flagpost_stream.cli.verdict_output import ClassifierInputs, VerdictWriter, extract_inputs
from flagpost_stream.gc_tuning import tune_garbage_collector
from flagpost_stream.settings import Settings
from flagpost_stream.sources.file import PostFile

MAX_DEFAULT_JOBS = 4
"""Each job has its own models and caches, so memory grows with the job count."""

# A batch takes about 0.1 s, which bounds how long the last job runs after the others have finished.
_JOB_BATCH_SIZES = {"fast": 4096, "balanced": 512, "thorough": 32}

_job_classifier: Classifier | None = None


def get_default_job_count(threads_per_job: int) -> int:
    return max(min((os.process_cpu_count() or 1) // threads_per_job, MAX_DEFAULT_JOBS), 1)


def classify_file(
    file: PostFile, community: str | None, settings: Settings, job_count: int, write_verdicts: VerdictWriter
) -> None:
    """Classify the records of `file`. Processes start only after one full batch has been read."""
    batch_size = settings.batch_size
    if job_count > 1:
        batch_size = min(batch_size, _JOB_BATCH_SIZES[settings.effort])
    batches, record_count, classifier = file.read_records(batch_size), 0, None
    for records in batches:
        record_count += len(records)
        if job_count > 1 and record_count >= batch_size:
            _classify_in_processes(
                chain([records], batches), file.lang, community, settings, job_count, write_verdicts
            )
            return
        classifier = classifier or _load_classifier(settings)
        write_verdicts(records, _classify_inputs(classifier, extract_inputs(records, file.lang, community)))


def _classify_in_processes(
    batches: Iterator[list[Record]],
    default_lang: str | None,
    community: str | None,
    settings: Settings,
    job_count: int,
    write_verdicts: VerdictWriter,
) -> None:
    def write_batch(records: list[Record], verdicts: Future[Verdicts]) -> None:
        # After a failed batch, later batches are not written: the output must have no gap.
        if not stop_event.is_set():
            try:
                write_verdicts(records, verdicts.result())
            except BaseException:
                stop_event.set()
                raise

    # Forked processes inherit the imports. The pool forks at the first batch, before any thread starts.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    scoring_pool = ProcessPoolExecutor(job_count, context, _initialise_job)
    # A separate thread writes, so that verdicts appear while this thread blocks on input.
    writer_pool, stop_event = ThreadPoolExecutor(1), threading.Event()
    pending_writes: deque[Future[None]] = deque()
    tune_garbage_collector()
    try:
        try:
            for records in batches:
                inputs = extract_inputs(records, default_lang, community)
                verdicts = scoring_pool.submit(_classify_batch, settings, inputs)
                pending_writes.append(writer_pool.submit(write_batch, records, verdicts))
                while pending_writes and (len(pending_writes) > 2 * job_count or pending_writes[0].done()):
                    pending_writes.popleft().result()
        except FlagpostError:
            # The records that precede a read error are still written.
            _wait_for_writes(pending_writes)
            raise
        _wait_for_writes(pending_writes)
    except BrokenProcessPool as error:
        raise FlagpostError("a job was killed, perhaps for lack of memory; try fewer --jobs") from error
    finally:
        stop_event.set()
        scoring_pool.shutdown(cancel_futures=True)
        writer_pool.shutdown()


def _classify_inputs(classifier: Classifier, inputs: ClassifierInputs) -> Verdicts:
    return classifier.classify(inputs.texts, inputs.hints, community=inputs.communities)


def _wait_for_writes(pending_writes: Iterable[Future[None]]) -> None:
    for future in pending_writes:
        future.result()


def _load_classifier(settings: Settings) -> Classifier:
    classifier = settings.load_classifier()
    tune_garbage_collector()
    return classifier


def _initialise_job() -> None:
    """Ignore SIGINT, which the parent handles, and exit if the parent is killed."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for signal_number in TERMINATION_SIGNALS:
        if callable(signal.getsignal(signal_number)):
            signal.signal(signal_number, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _classify_batch(settings: Settings, inputs: ClassifierInputs) -> Verdicts:
    # Loaded here because an error in the pool's initialiser would only surface as `BrokenProcessPool`.
    global _job_classifier
    _job_classifier = _job_classifier or _load_classifier(settings)
    return _classify_inputs(_job_classifier, inputs)
