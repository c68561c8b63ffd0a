"""The column names that tools and laboratories use, in the form that `normalize_name` returns."""

import re

from phenosift.core.text_normalization import normalize_name


def _split_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


SYMBOL = _split_names("""symbol symbols genesymbol genesymbols hugosymbol hgncsymbol mgisymbol genename genenames
    externalgenename featurename prgenesymbol geneshortname identifier""")
DESCRIPTION = _split_names(
    "description desc genedescription genetitle prgenetitle definition annotation product"
)
SAMPLE_ID = _split_names("sample samples sampleid samplename sampleidentifier geoaccession")
GENE_ID = _split_names("""gene genes geneid geneids id ids idref name probe probeid probeset probesetid feature
    featureid tx txid txname transcript transcriptid targetid trackingid accession geneaccessionnumber ensembl
    ensemblid ensemblgeneid ensgene entrez entrezid entrezgene entrezgeneid ncbigeneid mirna mirnaid rownames
    hybridizationref compositeelementref entitystableid""")
ID = GENE_ID | SAMPLE_ID | SYMBOL

_GENE_ANNOTATION = re.compile(
    r"(gene|transcript|tx|exon|exonic|feature|effective|eff|cds|chrom|chr)?"
    r"(chr|chrom|chromosome|seqnames|start|end|stop|strand|length|len|width|locus|biotype)(name|position|pos|bp)?"
    r"|gccontent|genetype|cytoband|transcriptids|gweight|abscall|.*entrez.*"
    r"|basemean|log2?fc|(log2)?foldchange|lfcse|logcpm|aveexpr|.*(pval|pvalue|padj)|fdr|qvalue"
    r"|total|sum|mean|average"
)
_ID_WORD = re.compile(r"gene|probe|symbol|name|sample|feature|cluster|index|unnamed|id(?![a-z])", re.I)


def is_id_column(name: str) -> bool:
    """Return whether `name` is a standard name for a column of gene or sample ids."""
    return normalize_name(name) in ID


def may_be_id_column(name: str) -> bool:
    """Return whether a column called `name` could hold the ids: a weaker test than `is_id_column`."""
    has_id_word = _ID_WORD.search(name) is not None and not re.search(r"\d", name)
    return has_id_word or is_id_column(name) or normalize_name(name) in ("", "unnamed0")


def is_gene_annotation(name: str) -> bool:
    """Return whether a column called `name` describes genes, and is not a sample even if it is numeric."""
    key = normalize_name(name)
    return key in ID or key in DESCRIPTION or _GENE_ANNOTATION.fullmatch(key) is not None
