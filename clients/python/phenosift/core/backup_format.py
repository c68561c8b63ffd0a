"""The files that a backup adds to a store."""

SOURCE_FILE = "source.txt"  # identifies the store that was copied
CHECKSUMS_FILE = "SHA256SUMS"
