"""Stands in for a Kubernetes that is too large to load, with copies of a real one's objects."""

import contextlib
import functools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

ORIGINAL = "node-original"
"""The name of the real server's only node, and the start of its pods' names."""


@contextlib.contextmanager
def serving(cluster, copies):
    """Yields its address. Lists of nodes and pods are multiplied, and other reads passed on."""

    @functools.cache
    def record(path, query, accept):
        """kubectl asks for the rows of a table, and Skyhop for whole objects."""
        reply = cluster.http.get(path, params=query, headers={"Accept": accept})
        listed = reply.raise_for_status().json()
        key = "rows" if listed["kind"] == "Table" else "items"
        return listed, key, [json.dumps(each, separators=(",", ":")) for each in listed.pop(key)]

    def page(path, query, accept):
        first, limit = int(query.pop("continue", 0)), int(query.pop("limit"))
        frame, key, originals = record(path, tuple(query.items()), accept)
        total = copies * len(originals)
        end = min(first + limit, total)
        places = (divmod(index, len(originals)) for index in range(first, end))
        items = ",".join(originals[n].replace(ORIGINAL, f"node-{copy}") for copy, n in places)
        metadata = frame["metadata"] | {"continue": str(end) if end < total else ""}
        return f'{json.dumps(frame | {"metadata": metadata})[:-1]},"{key}":[{items}]}}'.encode()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            url, accept = urlsplit(self.path), self.headers.get("Accept", "*/*")
            if url.path in ("/api/v1/nodes", "/api/v1/pods"):
                body = page(url.path, dict(parse_qsl(url.query)), accept)
                status, kind = 200, "application/json"
            else:
                reply = cluster.http.get(self.path, headers={"Accept": accept})
                status, kind, body = reply.status_code, reply.headers["Content-Type"], reply.content
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
