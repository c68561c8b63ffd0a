import pytest


@pytest.fixture
def write_file(tmp_path):
    """Write text or bytes exactly as given, and return the path."""

    def write(content, name="matrix.txt"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
