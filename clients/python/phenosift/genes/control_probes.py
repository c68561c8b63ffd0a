"""Rows of an expression matrix that measure the assay and not a gene, recognised by their ids."""

import re

# HTSeq and STAR; R's make.names prefixes an X to the former.
_READ_COUNTER = re.compile(
    r"(X?__)?(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)",
    re.IGNORECASE,
)
_CONTROL_PROBE = re.compile(
    r"""
    AFFX[-._].+ | hum_alu_at                                    # Affymetrix
    | ERCC[-._]?\d{5}.* | SIRV\d+ | UniSp\d+                     # spike-ins
    | (LIG_)?(POS|NEG)_[A-H]([(._ ].*)?                         # NanoString nCounter
    | Neg(Prb|Probe|ative|Control)[-._ ]?(\d+|WTX|Probe.*|Codeword.*|Control.*)? | SystemControl\d+ | BLANK_\d+
    | (GE_Bright|Dark)Corner\d* | \([+-]\).+ | E1A_r60_.+       # Agilent
    | (Inc|Ext|Det|Amp)[._ ]Ctrl([._ ]\d+)?                     # Olink
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_read_counter(gene_id: str) -> bool:
    """Return whether `gene_id` names a count of unassigned reads, such as `__no_feature` or `N_unmapped`."""
    return _READ_COUNTER.fullmatch(gene_id) is not None


def is_control_probe(gene_id: str) -> bool:
    """Return whether `gene_id` names a control probe or spike-in, such as `AFFX-BioB-5_at` or `ERCC-00002`."""
    return _CONTROL_PROBE.fullmatch(gene_id) is not None
