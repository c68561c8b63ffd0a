"""Distinguish numeric sample annotations, such as tumor size, from the genes beside them."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from phenosift.core.text_normalization import normalize_name
from phenosift.genes.control_probes import is_read_counter

# These patterns match names after `normalize_name`.
_SUBJECT = "subject|subj|patient|donor|individual|participant|volunteer|person|animal|mouse"
_ID_SUFFIX = "id|identifier|no|nr|num|number|code|name|barcode|uuid|submitterid"
_SHEET_PREFIX = "characteristics(ch1)?|factorvalue"
_SUBJECT_COLUMN = re.compile(
    rf"({_SHEET_PREFIX}|bcr|submitted|unique|study|source|host)?"
    rf"(({_SUBJECT})s?({_ID_SUFFIX})?|(cases?|rat|pt|pat|indiv)({_ID_SUFFIX})|id({_SUBJECT})|u?subjid)(ch1)?"
)
_PROCESSING_STEP = (
    "seq(uencing)?|rna(seq)?|lib(rary)?|prep(aration)?|extraction|isolation|hyb(ridi[sz]ation)?|scan|processing"
    "|amplification|labell?ing|(micro)?array|assay|q?pcr|ms|tmt"
)
# Alone, "run", "chip", "lane" and "date" also have other meanings.
_BATCH_COLUMN = re.compile(
    rf"({_SHEET_PREFIX}|comment|parametervalue)?"
    rf"(({_PROCESSING_STEP}|sample|technical|experiment(al)?|run)*(batch(es)?|plate|flowcell)({_ID_SUFFIX})?"
    rf"|({_PROCESSING_STEP})+(run({_ID_SUFFIX})?|date)|(run|batch)date|(run|sentrix)(id|barcode)|tmt(plex|set))(ch1)?"
)
# No gene has one of these names.
_TERM = (
    "labels?|class(es|label)?|group|condition|phenotype|target|outcome|response|responder|status|diagnosis|disease"
    "|treatment|(sub)?type|age|sex|gender|batch|eweight|cohort|replicate|plate|lane|visit|timepoint|passage"
    "|time|days?|weeks?|months?|years?|hours?|survival|followup|pfs|dfs|dmfs|event|censor(ed)?|relapse|recurrence"
    "|death|vital|size|diameter|volume|thickness|bmi|weight|height|stage|grade|gleason|breslow|ecog|karnofsky"
    "|nodes|lymphnodes?|metastasis|purity|ploidy|cellularity|necrosis|smok(er|ing)|packyears|dose|dosage|dv200"
    "|(rna)?integrity|(library|lib)size|(read|sequencing|seq)depth|reads|postmorteminterval|ischemictime"
    "|massindex|mutation(count|burden)"
)
# Each of these is also a gene's alias, a fly symbol or a likely assay name. None is a current human symbol.
_AMBIGUOUS_TERM = (
    "rin|rqn|psa|os|rfs|dss|dfi|pfi|er|pr|her-?2|ki-?67|cea|ca-?125|ldh|wbc|tmb|msi|npi|ipi|kps|pmi|ph|race|mass"
    "|dead|node"
)
_PREFIX = (
    "tumou?r|primary|lesion|patient|sample|clinical|path(ologic(al)?)?|histologic(al)?|neoplasm|ajcc|tnm|figo|body"
    "|birth|baseline|preop|serum|total|mapped|overall|(disease|relapse|progression|event|recurrence)free"
    "|positive|num|percent|pct|log(2|10)?|rna|estimate|absolute"
)
_SUFFIX = (
    "levels?|values?|score|number|count|positive|examined|time|days|weeks|months|years|hours|status|event|group"
    "|censor(ed)?|percent(age)?|pct|fraction|ngml|at(diagnosis|surgery|baseline|death)"
)
_UNIT = "(in)?(cm[23]?|mm[23]?|ml|kg(m2)?|mg(kg)?|lbs?|grams?|yrs?|mos?|hrs?|days|months|years)|[gmy]|id|no"
_ANNOTATION = re.compile(
    rf"({_PREFIX})*({_TERM})({_SUFFIX})*({_UNIT})?"
    rf"|({_PREFIX})+({_AMBIGUOUS_TERM})({_SUFFIX})*|({_AMBIGUOUS_TERM})({_SUFFIX})+"
    r"|ageat.*|(days|months|years|time)(to|from|since).*|.+(status|stage|grade|months|purity)"
)

# These match names as they are written.
_AMBIGUOUS = re.compile(rf"[\W_]?({_AMBIGUOUS_TERM})[\W_]?", re.IGNORECASE)
_WORDS = re.compile(r"[A-Za-z][a-z]{3,}|(?=.*[a-z]{4})[A-Za-z]+[ _.(][A-Za-z _.(/%)]*")
_DIGITS = re.compile(r"\d+")

_MAX_NAME_LENGTH = 80
_MIN_ACCESSION_COUNT = 10
# A smaller panel may name its assays freely ("PSA", "beta actin"); a larger table uses official ids.
_MIN_SYSTEMATIC_GENE_COUNT = 100


def is_subject_column(name: str) -> bool:
    """Return whether `name` is a usual name for a column of subject ids, such as "PATIENT_ID"."""
    return _SUBJECT_COLUMN.fullmatch(normalize_name(name)) is not None


def is_batch_column(name: str) -> bool:
    """Return whether `name` is a usual name for a column of technical batches, such as "Plate ID"."""
    return _BATCH_COLUMN.fullmatch(normalize_name(name)) is not None


def is_sample_annotation(name: str) -> bool:
    """Return whether `name` alone shows that a column or row is a sample annotation and not a gene."""
    ends_in_number = name[-1:].isdigit() and not name.lower().endswith(("m2", "m3", "dv200"))
    if ends_in_number or name[:3].isdigit() or len(name) > _MAX_NAME_LENGTH:
        return False
    key = normalize_name(name)
    return bool(_ANNOTATION.fullmatch(key) or _SUBJECT_COLUMN.fullmatch(key) or _BATCH_COLUMN.fullmatch(key))


def find_sample_annotations(
    names: Sequence[str],
    get_values: Callable[[int], Any],
    known_indices: Collection[int] = (),
    *,
    follows_annotations: bool = False,
) -> set[int]:
    """Find the sample annotations among a table's gene ids.

    A name that could also be a gene's ("PSA", "ferritin") needs further evidence: it is at an edge of
    the table, and the other ids have a different form.

    Args:
        names: The candidate gene ids, in table order.
        get_values: Returns the values of the column at an index.
        known_indices: Indices of columns already known to be annotations.
        follows_annotations: Whether annotation columns were removed from before `names`.

    Returns:
        The indices of the annotations, including `known_indices`.
    """
    certain = {index for index, name in enumerate(names) if is_sample_annotation(name)}.union(known_indices)
    ambiguous = {index for index, name in enumerate(names) if len(name) < 9 and _AMBIGUOUS.fullmatch(name)}

    def is_candidate(index: int) -> bool:
        return index in certain or index in ambiguous or _is_words(names[index])

    leading = list(takewhile(is_candidate, range(len(names))))
    trailing = list(takewhile(is_candidate, reversed(range(len(leading), len(names)))))
    candidates = ambiguous.union(leading, trailing)
    if candidates <= certain:
        return certain
    non_genes = certain | candidates
    genes = [name for index, name in enumerate(names) if index not in non_genes]
    style = _infer_id_style([gene for gene in genes if not is_read_counter(gene)])

    annotations = certain | ambiguous if style.are_accessions else set(certain)
    for edge, has_neighbor in ((leading, follows_annotations), (trailing, False)):
        is_beside_annotation = has_neighbor or not certain.isdisjoint(edge)
        for offset, index in enumerate(edge):
            name = names[index]
            if index in ambiguous:
                is_annotation = style.excludes_alias(name) or _is_rin(name, get_values(index))
            else:
                is_next_to_genes = certain.isdisjoint(edge[offset:])
                may_be_mouse_symbol = is_next_to_genes and name.isalpha() and name.istitle()
                is_annotation = is_beside_annotation and style.excludes_words() and not may_be_mouse_symbol
            if is_annotation:
                annotations.add(index)
    return annotations


@dataclass(frozen=True)
class _IdStyle:
    """The form of a table's gene ids."""

    are_accessions: bool  # they differ only in their digits
    are_systematic: bool
    are_uppercase: bool
    include_words: bool  # mouse and fly symbols, metabolites
    include_lowercase_words: bool  # fly symbols

    def excludes_alias(self, name: str) -> bool:
        may_be_fly_symbol = self.include_lowercase_words and not name.isupper()
        return (self.are_systematic and not may_be_fly_symbol) or (self.are_uppercase and name.islower())

    def excludes_words(self) -> bool:
        return self.are_systematic and not self.include_words


def _infer_id_style(genes: Sequence[str]) -> _IdStyle:
    templates = {_DIGITS.sub("0", gene) for gene in genes}
    are_accessions = len(genes) >= _MIN_ACCESSION_COUNT and len(templates) == 1
    include_words = sum(map(_is_words, genes)) > len(genes) / 1000
    return _IdStyle(
        are_accessions=are_accessions,
        are_systematic=are_accessions or len(genes) >= _MIN_SYSTEMATIC_GENE_COUNT,
        are_uppercase="".join(genes).isupper(),
        include_words=include_words,
        include_lowercase_words=include_words and any(gene.isalpha() and gene.islower() for gene in genes),
    )


def _is_words(name: str) -> bool:
    return _WORDS.fullmatch(name[:_MAX_NAME_LENGTH]) is not None and not is_read_counter(name)


def _is_rin(name: str, values: Any) -> bool:
    """An RNA integrity number is from 1 to 10, with one decimal."""
    if normalize_name(name) != "rin" or values.dtype.kind not in "fiu":
        return False
    tenths = 10.0 * values[~np.isnan(values)]
    return bool(((tenths >= 10) & (tenths <= 100)).all() and np.allclose(tenths, tenths.round()))
