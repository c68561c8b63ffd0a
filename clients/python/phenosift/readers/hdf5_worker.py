"""The subprocess behind `hdf5.open_hdf5`: answers pickled requests on standard input and output.

It runs as a script, with the file's path as its argument, so that it imports only h5py.
"""

import faulthandler
import pickle
import signal
import sys
from typing import Any

import h5py


def describe_node(file: Any, name: str, attribute_names: tuple[str, ...]) -> dict[str, Any] | None:
    """Return the fields of `hdf5.Node` for the group or dataset `name`, or None if it does not exist."""
    if name not in file:
        return None
    node = file[name]
    attributes = {key: node.attrs[key] for key in attribute_names if key in node.attrs}
    for key, value in attributes.items():
        if isinstance(value, h5py.Reference):
            attributes[key] = file[value].name if value else None
    if isinstance(node, h5py.Group):
        return {"attributes": attributes, "children": list(node)}
    is_raw = node.dtype.kind in "fiu" and node.id.get_type() == h5py.h5t.py_create(node.dtype)
    offset = node.id.get_offset() if is_raw and node.file == file else None
    return {
        "attributes": attributes,
        "shape": node.shape,
        "dtype": node.dtype,
        "chunks": node.chunks,
        "offset": offset,
    }


def read_slice(file: Any, name: str, rows: slice) -> Any:
    """Return `rows` of the dataset `name`."""
    return file[name][rows]


def set_timeout(seconds: float) -> None:
    """Terminate this process after `seconds` of CPU time, even inside C code. 0 cancels the timeout."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    elif seconds:  # Windows has only wall-clock timers, which must allow for slow storage.
        faulthandler.dump_traceback_later(10 * seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def serve_requests(path: str) -> None:
    """Answer requests until standard input is closed. A failure is answered with an OSError."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    handlers: dict[str, Any] = {"describe_node": describe_node, "read_slice": read_slice}
    file = None
    while True:
        try:
            handler, arguments, timeout = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        set_timeout(timeout)
        try:
            file = h5py.File(path, "r") if file is None else file
            response = handlers[handler](file, *arguments)
        except Exception as error:
            response = OSError(str(error))
        set_timeout(0)
        pickle.dump(response, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve_requests(sys.argv[1])
