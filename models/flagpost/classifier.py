"""`Classifier`, the library's entry point."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from flagpost.arrays import Ints, Ragged
from flagpost.bundle import DEFAULT_DIRECTORY, Bundle
from flagpost.correction import Correction, CorrectionTable, CorrectionWindow, compute_feature_indices
from flagpost.errors import BundleError, FlagpostError
from flagpost.explain import Explanation, Span, Word, build_spans, compute_attributions
from flagpost.forking import create_scoring_lock
from flagpost.frames import get_row_index, read_column
from flagpost.names import ACTIONS, ALLOW, EFFORTS, EMPTY, SCORED, UNSUPPORTED_LANGUAGE, Effort
from flagpost.policy import Communities, Policy, apply_policy, resolve_policy
from flagpost.scorer import load_scorer
from flagpost.terms import CommunityTermMatcher, TermMatches, list_terms, mask_matches, remove_covered_matches
from flagpost.text.normalise import normalise_text
from flagpost.text.vocabulary import Vocabulary
from flagpost.text.windows import cut_windows
from flagpost.verdict import SCORE_DECIMALS, Verdict, Verdicts, compute_scores

MAX_CHARACTERS = 1_000_000

_CHUNK_CHARACTERS = 400_000


class _PickledState(NamedTuple):
    directory: Path | None
    """None for the default bundle, whose path differs between installations."""
    digest: str
    effort: Effort
    threads: int
    policy: Policy
    correction: Correction | None


class Classifier:
    """Scores and flags posts. Threads may share an instance, and a lock serialises their calls.

    >>> classifier = Classifier()
    >>> insult, weather = classifier.classify(["Sei proprio un idiota", "Schönes Wetter heute"])
    >>> insult.language, "offensive" in insult.labels
    ('it', True)
    >>> weather.language, weather.flagged
    ('de', False)

    Args:
        model: A bundle's directory. By default, the bundle in this package.
        effort: Trades speed for accuracy.
        threads: The number of ONNX Runtime's threads.
        policy: Raises `PolicyError` if it names a category or a language that the bundle lacks.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        effort: Effort = "balanced",
        threads: int = 1,
        policy: Policy | None = None,
    ) -> None:
        if effort not in EFFORTS:
            raise ValueError(f"effort must be one of {', '.join(EFFORTS)}, not {effort!r}")
        if threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        self.effort = effort
        self.correction: Correction | None = None
        self._shared_scorer = load_scorer(DEFAULT_DIRECTORY if model is None else model, threads)
        self._scorer = self._shared_scorer.copy_with_new_cache()
        self._lock = create_scoring_lock()
        self._set_policy(policy or Policy(), ignore_unknown=False)

    @property
    def bundle(self) -> Bundle:
        return self._scorer.bundle

    @property
    def vocabulary(self) -> Vocabulary:
        return self._scorer.vocabulary

    @property
    def version(self) -> str:
        return self.bundle.manifest.version

    @property
    def digest(self) -> str:
        return self.bundle.digest

    @property
    def categories(self) -> tuple[str, ...]:
        return self._scorer.categories

    @property
    def languages(self) -> tuple[str, ...]:
        return self._scorer.languages

    @property
    def thresholds(self) -> dict[str, dict[str, float]]:
        """The thresholds of the top-level policy, by language and then by category."""
        return self.resolved_policy.get_thresholds()

    def apart(self) -> Self:
        """Returns a classifier that shares this one's models, but has its own lock and token cache."""
        classifier = copy.copy(self)
        classifier._scorer, classifier._lock = self._scorer.copy_with_new_cache(), create_scoring_lock()
        return classifier

    def with_policy(self, policy: Policy, *, ignore_unknown: bool = False) -> Self:
        """Returns a classifier with `policy` that shares this one's models, caches and correction.

        A category or a language that the bundle lacks raises `PolicyError`, unless `ignore_unknown` is set.
        """
        classifier = copy.copy(self)
        classifier._set_policy(policy, ignore_unknown)
        return classifier

    def with_correction(self, correction: Correction | None) -> Self:
        """Returns a classifier with `correction` that shares this one's models, caches and policy."""
        classifier = copy.copy(self)
        classifier._set_correction(correction)
        return classifier

    def classify(
        self,
        texts: Iterable[str],
        lang: str | Sequence[str | None] | None = None,
        *,
        community: Communities = None,
        defer: bool = False,
    ) -> Verdicts:
        """Returns one verdict per text. Large batches cost the least per text.

        Args:
            texts: The posts, each of at most `MAX_CHARACTERS` characters. In a pandas or Arrow column,
                a null is an empty post.
            lang: A language hint, for all texts or per text. It only resolves ambiguous text.
            community: Selects an entry of the policy's `communities`, for all texts or per text.
            defer: Skips the encoder stages, and marks the posts that need them in `Verdicts.deferred`.
        """
        if isinstance(texts, str):
            raise TypeError("classify takes a list of texts: put a single text in brackets")
        row_index, texts = get_row_index(texts), read_column(texts, "")
        hints = _parse_hints(lang, len(texts), self.languages)
        if not (community is None or isinstance(community, str)):
            community = read_column(community, None)
            if len(community) != len(texts):
                raise ValueError(f"{len(community)} communities for {len(texts)} texts")
        verdicts = self._create_empty_verdicts(len(texts))
        verdicts.row_index = row_index
        for start, end in _split_into_chunks(texts):
            with self._lock:
                self._classify_chunk(texts[start:end], start, hints, community, defer, verdicts)
        return verdicts

    def explain(self, text: str, lang: str | None = None, *, community: str | None = None) -> list[Span]:
        """Returns the spans of `text` that account for its highest-scoring label, or none if it has no label.

        >>> text = "Thanks for nothing, you 1d10t"
        >>> [text[span.start : span.end] for span in Classifier().explain(text)]
        ['1d10t']
        """
        verdict = self.classify([text], lang, community=community)[0]
        if not verdict.flagged:
            return []
        return self._find_spans(text, lang, community, _select_category(verdict, {}))[0]

    def explain_verdict(
        self, text: str, lang: str | None = None, *, community: str | None = None
    ) -> Explanation:
        """Returns the words, the stage and the learner's share behind the verdict on `text`, flagged or not.

        >>> explanation = Classifier().explain_verdict("Thanks for nothing, you 1d10t")
        >>> [word.text for word in explanation.words], explanation.learner_share["offensive"]
        (['1d10t'], 0.0)
        """
        verdicts = self.classify([text], lang, community=community)
        verdict, stages, depth = verdicts[0], self.bundle.manifest.stages, verdicts.depths.item()
        thresholds = self.resolved_policy.get_thresholds(community).get(verdict.language or "", {})
        category = _select_category(verdict, thresholds)
        spans, allowed_terms = self._find_spans(text, lang, community, category)
        uncorrected_scores = {
            name: round(score, SCORE_DECIMALS)
            for name, score in zip(verdict.scores, verdicts.uncorrected_scores[0].tolist(), strict=False)
        }
        return Explanation(
            category=category,
            words=[Word(text[span.start : span.end], *span) for span in spans],
            stage=stages[depth - 1].kind if depth else None,
            depth=depth,
            stage_count=len(stages),
            effort=self.effort,
            action=ACTIONS[verdicts.actions.item()],
            thresholds=dict(thresholds),
            uncorrected_scores=uncorrected_scores,
            learner_share={
                name: round(score - uncorrected_scores[name], SCORE_DECIMALS)
                for name, score in verdict.scores.items()
            },
            allowed_terms=list(allowed_terms),
        )

    def tokens(self, text: str) -> list[str]:
        """Returns the normalised tokens of `text`, which are what the models read.

        >>> Classifier().tokens("@ada Y0U are a m o r o n!!! https://example.org")
        ['<user>', 'you', 'are', 'a', 'moron', '!', '<url>']
        """
        _measure_texts([text])
        return [token.text for token in normalise_text(text, self.vocabulary)]

    def extract_windows(self, text: str) -> list[CorrectionWindow]:
        """Returns the windows of `text`, with the feature indices that a correction reads."""
        _measure_texts([text])
        with self._lock:
            token_cache = self._scorer.token_cache
            if not len((post := token_cache.encode([text])).values):
                return []
            windows, _ = cut_windows(post)
            words, pairs = (
                Ragged(indices, windows.lengths) for indices in compute_feature_indices(windows, token_cache)
            )
            return [
                CorrectionWindow(token_cache.decode(windows[index]), words[index], pairs[index])
                for index in range(len(windows))
            ]

    def __copy__(self) -> Self:
        # The default would go through `__getstate__`, and load the bundle again.
        classifier = object.__new__(type(self))
        vars(classifier).update(vars(self))
        return classifier

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.apart()

    def __getstate__(self) -> _PickledState:
        """Returns the settings and the bundle's path. The process that unpickles them loads the bundle."""
        directory = None if self.bundle.directory == DEFAULT_DIRECTORY else self.bundle.directory
        return _PickledState(
            directory, self.digest, self.effort, self.bundle.threads, self.policy, self.correction
        )

    def __setstate__(self, state: _PickledState) -> None:
        Classifier.__init__(self, state.directory, state.effort, state.threads)
        if self.digest != state.digest:
            raise BundleError(
                f"the pickled classifier has the digest {state.digest},"
                f" but the bundle {self.bundle.directory} has {self.digest}"
            )
        self._set_policy(state.policy, ignore_unknown=True)
        self._set_correction(state.correction)

    def _set_policy(self, policy: Policy, ignore_unknown: bool) -> None:
        self.policy = policy
        self.resolved_policy = resolve_policy(policy, self.bundle.manifest, ignore_unknown=ignore_unknown)
        policies = self.resolved_policy.effective_policies
        self._blocked_terms = CommunityTermMatcher(
            [effective.blocked for effective in policies], self.vocabulary
        )
        self._allowed_terms = CommunityTermMatcher(
            [effective.allowed for effective in policies], self.vocabulary
        )

    def _set_correction(self, correction: Correction | None) -> None:
        if correction and correction.bundle != self.digest:
            raise FlagpostError(
                f"the correction is for another bundle: correction.bundle is {correction.bundle},"
                f" but the classifier's digest is {self.digest}"
            )
        self.correction, self._scorer = correction, copy.copy(self._scorer)
        self._scorer.correction = CorrectionTable(correction, self.bundle.manifest) if correction else None

    def _create_empty_verdicts(self, post_count: int) -> Verdicts:
        matrix_shape = (post_count, len(self.categories))
        return Verdicts(
            self.version,
            self.categories,
            self.languages,
            statuses=np.full(post_count, EMPTY, np.int8),
            languages=np.full(post_count, -1, np.int8),
            scores=np.full(matrix_shape, np.nan, np.float32),
            labels=np.zeros(matrix_shape, np.bool_),
            actions=np.full(post_count, ALLOW, np.int8),
            targets=np.full(post_count, -1, np.int8),
            has_blocked_term=np.zeros(post_count, np.bool_),
            depths=np.zeros(post_count, np.int8),
            uncorrected_logits=np.zeros(matrix_shape, np.float32),
            deferred=np.zeros(post_count, np.bool_),
        )

    def _classify_chunk(
        self,
        texts: list[str],
        offset: int,
        hints: Ints,
        communities: Communities,
        defer: bool,
        verdicts: Verdicts,
    ) -> None:
        """Classifies `texts` into the rows of `verdicts` from `offset` on.

        `hints` and `communities` are aligned with `verdicts`. The caller holds the lock.
        """
        token_cache = self._scorer.token_cache
        posts = token_cache.encode(texts)
        non_empty_indices = np.flatnonzero(posts.lengths)
        if not len(non_empty_indices):
            return
        # A slice is much faster to assign to than an index array.
        rows: slice | Ints = slice(offset, offset + len(texts))
        if len(non_empty_indices) < len(texts):
            posts = Ragged(posts.values, posts.lengths[non_empty_indices])
            texts, rows = [texts[index] for index in non_empty_indices], offset + non_empty_indices
        if isinstance(communities, list):
            communities = communities[rows] if isinstance(rows, slice) else [communities[row] for row in rows]
        community_indices = self.resolved_policy.get_community_indices(communities)

        detected = self._scorer.identify_languages(posts, hints[rows])
        blocked_matches, _ = self._apply_terms(texts, posts, community_indices)
        post_scores = self._scorer.score_posts(posts, texts, detected, self.effort, defer)
        has_blocked_term = None
        if blocked_matches:
            has_blocked_term = np.zeros(len(posts), np.bool_)
            has_blocked_term[list(blocked_matches)] = True
            verdicts.has_blocked_term[rows] = has_blocked_term
            for index, matches in blocked_matches.items():
                verdicts.matched_terms[offset + non_empty_indices.item(index)] = list_terms(matches)
        scores = compute_scores(post_scores.logits)
        result = apply_policy(
            self.resolved_policy,
            scores,
            np.where(post_scores.depths, detected.likeliest, -1),
            uncorrected_scores=compute_scores(post_scores.uncorrected_logits) if self.correction else None,
            communities=communities,
            has_blocked_term=has_blocked_term,
            is_foreign=detected.foreign,
        )

        # An abusive fragment flags foreign text, but a clean fragment says nothing about the rest.
        is_unsupported = detected.foreign & ~result.is_flagged_by_model
        scores[is_unsupported] = np.nan
        has_target = result.is_flagged_by_model & result.labels[:, 0]
        verdicts.statuses[rows] = np.where(is_unsupported, UNSUPPORTED_LANGUAGE, SCORED)
        verdicts.languages[rows] = np.where(is_unsupported, -1, detected.likeliest)
        verdicts.targets[rows] = np.where(has_target, post_scores.targets, -1)
        verdicts.scores[rows], verdicts.uncorrected_logits[rows] = scores, post_scores.uncorrected_logits
        verdicts.labels[rows], verdicts.actions[rows] = result.labels, result.actions
        verdicts.depths[rows], verdicts.deferred[rows] = post_scores.depths, post_scores.is_deferred

    def _apply_terms(
        self, texts: list[str], posts: Ragged, community_indices: int | Ints
    ) -> tuple[TermMatches, TermMatches]:
        """Masks the allowed terms in `posts`, and returns the blocked and the allowed matches in `texts`."""
        token_cache = self._scorer.token_cache
        blocked = self._blocked_terms.find_matches(texts, posts, token_cache, community_indices)
        allowed = self._allowed_terms.find_matches(texts, posts, token_cache, community_indices)
        if not allowed:
            return blocked, allowed
        for index, matches in allowed.items():
            mask_matches(posts[index], normalise_text(texts[index], self.vocabulary), matches, token_cache)
        return remove_covered_matches(blocked, allowed), allowed

    def _find_spans(
        self, text: str, lang: str | None, community: str | None, category: str | None
    ) -> tuple[list[Span], tuple[str, ...]]:
        """Returns the spans of `text` that account for `category`, and the allowed terms in `text`."""
        if category is None or not (tokens := normalise_text(text, self.vocabulary)):
            return [], ()
        with self._lock:
            post = self._scorer.token_cache.encode_tokens([[token.text for token in tokens]])
            detected = self._scorer.identify_languages(post, _parse_hints(lang, 1, self.languages))
            community_index = self.resolved_policy.get_community_indices(community)
            blocked, allowed = self._apply_terms([text], post, community_index)
            category_index = self.categories.index(category)
            weights = compute_attributions(self._scorer, post, text, detected, self.effort, category_index)
        term_spans = [Span(match.start, match.end, 1.0) for match in blocked.get(0, ())]
        return build_spans(text, tokens, weights, term_spans), list_terms(allowed.get(0, ()))


def _select_category(verdict: Verdict, thresholds: dict[str, float]) -> str | None:
    """Returns the highest-scoring label of `verdict`, or else the category nearest to its threshold."""
    if verdict.flagged:
        return max(verdict.labels, key=lambda name: verdict.scores.get(name, 0))
    return max(verdict.scores, key=lambda name: verdict.scores[name] / (thresholds[name] or 1), default=None)


@lru_cache(maxsize=256)
def _parse_hint(lang: str | None, languages: tuple[str, ...]) -> int:
    """Returns the index in `languages` of the primary subtag of `lang`, ignoring case, or -1."""
    code = lang.lower().replace("_", "-").partition("-")[0] if isinstance(lang, str) else None
    return languages.index(code) if code is not None and code in languages else -1


def _parse_hints(
    lang: str | Sequence[str | None] | None, text_count: int, languages: tuple[str, ...]
) -> Ints:
    if lang is None or isinstance(lang, str):
        return np.full(text_count, _parse_hint(lang, languages), np.int8)
    if len(lang) != text_count:
        raise ValueError(f"{len(lang)} language hints for {text_count} texts")
    hints = read_column(lang, None)
    index_by_hint = {hint: _parse_hint(hint, languages) for hint in set(hints)}
    return np.fromiter(map(index_by_hint.__getitem__, hints), np.int8, text_count)


def _measure_texts(texts: list[str]) -> Ints:
    """Returns the length of each of `texts`. Raises if one is not a `str` or is over `MAX_CHARACTERS`."""
    try:
        lengths = np.fromiter(map(str.__len__, texts), np.intp, len(texts))
    except TypeError:
        index = next(index for index, text in enumerate(texts) if not isinstance(text, str))
        raise TypeError(f"text {index} is {type(texts[index]).__name__}, not str") from None
    if lengths.max(initial=0) > MAX_CHARACTERS:
        raise FlagpostError(f"text {lengths.argmax()} is over the limit of {MAX_CHARACTERS:,} characters")
    return lengths


def _split_into_chunks(texts: list[str]) -> Iterator[tuple[int, int]]:
    """Returns the start and end index of each chunk. Chunks bound memory use and the time under the lock."""
    chunk_indices = (_measure_texts(texts) + 1).cumsum() // _CHUNK_CHARACTERS
    ends = [*(np.flatnonzero(chunk_indices[1:] != chunk_indices[:-1]) + 1).tolist(), len(texts)]
    return zip([0, *ends], ends, strict=False)
