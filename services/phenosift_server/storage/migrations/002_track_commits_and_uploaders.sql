-- A single row, which every transaction updates.
CREATE TABLE store_state (
    commit_count BIGINT NOT NULL, -- compared with the file `commit-count` to detect lost transactions
    is_erasure_pending BOOLEAN NOT NULL -- deleted rows may still be readable in the database file
);
INSERT INTO store_state VALUES (0, false);

-- The callers that uploaded a provisional dataset. NULL once the dataset is permanent.
ALTER TABLE datasets ADD COLUMN uploaders TEXT[];

-- Task results of schema 1 are not compatible, so unfinished runs restart from their first task.
DELETE FROM checkpoints;
