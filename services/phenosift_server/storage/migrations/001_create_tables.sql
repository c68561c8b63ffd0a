-- Times are UTC. `sequence` orders rows for paging. Names are as in the API.
CREATE TABLE schema_version (version INTEGER NOT NULL);
CREATE SEQUENCE arrivals;

CREATE TABLE datasets (
    sequence BIGINT NOT NULL DEFAULT nextval('arrivals'),
    name TEXT NOT NULL,
    sample_count INTEGER NOT NULL,
    gene_count INTEGER NOT NULL,
    size_bytes BIGINT NOT NULL,
    create_time TIMESTAMP NOT NULL
);

CREATE TABLE runs (
    sequence BIGINT NOT NULL DEFAULT nextval('arrivals'),
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    caller TEXT NOT NULL,
    request_id TEXT NOT NULL,
    request_hash TEXT NOT NULL,
    dataset TEXT NOT NULL,
    specification TEXT NOT NULL, -- JSON
    design TEXT NOT NULL, -- JSON
    genes TEXT[] NOT NULL, -- of the signature that a catalog is built on
    attempts INTEGER NOT NULL DEFAULT 0,
    model TEXT,
    failure_code TEXT,
    failure_reason TEXT,
    failure_message TEXT,
    create_time TIMESTAMP NOT NULL,
    end_time TIMESTAMP
);

-- Finished tasks of unfinished runs.
CREATE TABLE checkpoints (run TEXT NOT NULL, stage TEXT NOT NULL, position INTEGER NOT NULL, result BLOB NOT NULL);

CREATE TABLE models (
    sequence BIGINT NOT NULL DEFAULT nextval('arrivals'),
    name TEXT NOT NULL,
    dataset TEXT NOT NULL,
    label TEXT NOT NULL,
    preset TEXT NOT NULL,
    verdict TEXT NOT NULL,
    auc DOUBLE,
    p_value DOUBLE,
    summary TEXT NOT NULL, -- JSON
    create_time TIMESTAMP NOT NULL
);

-- These three duplicate tables of the model files, for SQL queries.
CREATE TABLE model_genes (
    model TEXT NOT NULL,
    "case" TEXT,
    gene TEXT,
    symbol TEXT,
    description TEXT,
    statistic DOUBLE,
    p_value DOUBLE,
    fdr DOUBLE,
    jackknife_index DOUBLE,
    mean_case DOUBLE,
    mean_control DOUBLE,
    chosen_share DOUBLE
);

CREATE TABLE model_patterns (
    model TEXT NOT NULL,
    "case" TEXT,
    pattern BIGINT,
    kind TEXT,
    support BIGINT,
    samples TEXT[],
    genes TEXT[],
    intervals STRUCT(gene TEXT, low DOUBLE, high DOUBLE)[],
    delta DOUBLE,
    p DOUBLE,
    log10_p DOUBLE,
    permutation_p DOUBLE,
    promiscuity DOUBLE,
    in_cover BOOLEAN
);

CREATE TABLE model_held_out (
    model TEXT NOT NULL,
    "case" TEXT,
    sample TEXT,
    repeat BIGINT,
    fold BIGINT,
    is_case BOOLEAN,
    score DOUBLE,
    probability DOUBLE,
    call TEXT
);

-- An alias points to the model of its latest move.
CREATE TABLE alias_moves (
    sequence BIGINT NOT NULL DEFAULT nextval('arrivals'),
    name TEXT NOT NULL,
    model TEXT NOT NULL,
    caller TEXT NOT NULL,
    create_time TIMESTAMP NOT NULL
);

CREATE TABLE scorings (
    sequence BIGINT NOT NULL DEFAULT nextval('arrivals'),
    request_id TEXT NOT NULL,
    caller TEXT NOT NULL,
    create_time TIMESTAMP NOT NULL,
    model TEXT NOT NULL,
    sample TEXT NOT NULL,
    call TEXT,
    score DOUBLE,
    probability DOUBLE,
    reason TEXT,
    pattern BIGINT
);
