"""The HTTP side that every cloud emulator shares."""

import contextlib
import json
import socket
import socketserver
import ssl
import threading
import traceback
import urllib.parse
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from tests.lab import hosts

RSA_BITS = 1024
"""An SDK tests a key's primes each time that it loads it, which is slow for 2048 bits."""


class Request(NamedTuple):
    method: str
    url: str
    """Exactly as it was sent, with its scheme and host."""
    path: str
    query: dict
    headers: object
    body: bytes
    peer: str

    def json(self):
        return json.loads(self.body) if self.body else None


class Reply(NamedTuple):
    status: int
    body: object = None
    """Bytes go as they are, and anything else as JSON."""
    headers: tuple = ()


class Refusal(Exception):
    """Raised anywhere below `answer`, to send a reply at once."""

    def __init__(self, *reply):
        self.reply = Reply(*reply)


class Emulator:
    """Listens on the lab's bridge, so both the broker and the hosts reach it."""

    def __init__(self, tls_folder=None):
        self.requests = []
        self.intercept = lambda request, answer: answer(request)
        """Tests replace this to inject faults. Returning None drops the connection."""
        self._crashes = []
        self._server = _Server((hosts.GATEWAY, 0), _Handler)
        self._server.emulator = self
        self.scheme = "https" if tls_folder else "http"
        self.url = f"{self.scheme}://{hosts.GATEWAY}:{self._server.server_address[1]}"
        if tls_folder:
            self.certificate = _secure(self._server, tls_folder)
        self._server.start()

    def answer(self, request):
        raise NotImplementedError

    def close(self):
        self._server.stop()
        assert not self._crashes, self._crashes[0]

    def _serve(self, request):
        self.requests.append(request)
        try:
            return self.intercept(request, self.answer)
        except Refusal as refusal:
            return refusal.reply
        except Exception:  # noqa: BLE001 - fails the test in `close`
            self._crashes.append(traceback.format_exc())
            return Reply(500)


class _Server(socketserver.ThreadingTCPServer):
    """Unlike `serve_forever`, it does not poll for the word to stop."""

    daemon_threads = True
    request_queue_size = 128

    def start(self):
        self._is_open = True
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def stop(self):
        if self._is_open:
            self._is_open = False
            self.socket.shutdown(socket.SHUT_RDWR)
            self._thread.join()
            self.server_close()

    def _accept(self):
        while self._is_open:
            self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError, ssl.SSLError):  # a client that a test killed
            super().handle()

    def exchange(self):
        emulator, parts = self.server.emulator, urllib.parse.urlsplit(self.path)
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if self.headers.get("Transfer-Encoding") == "chunked":
            size = len(body := b"".join(iter(self._chunk, b"")))
        url = f"{emulator.scheme}://{self.headers['Host']}{self.path}"
        query = dict(urllib.parse.parse_qsl(parts.query, keep_blank_values=True))
        request = Request(
            self.command, url, parts.path, query, self.headers, body, self.client_address[0]
        )
        reply = emulator._serve(request) if len(body) == size else None
        if reply is None:
            self.close_connection = True
            return
        data, headers = reply.body or b"", dict(reply.headers)
        if not isinstance(reply.body, bytes | None):
            data = json.dumps(reply.body).encode()
            headers.setdefault("Content-Type", "application/json")
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def _chunk(self):
        size = int(self.rfile.readline() or b"0", 16)
        return self.rfile.read(size + 2)[:size]

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = exchange

    def log_message(self, *_):
        pass


def _secure(server, folder):
    folder.mkdir(parents=True, exist_ok=True)
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    hosts.run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-nodes", "-days", "2", "-subj", "/CN=lab", "-keyout", key, "-out", certificate),
        *("-addext", f"subjectAltName=IP:{hosts.GATEWAY}"),
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(
        server.socket, server_side=True, do_handshake_on_connect=False
    )
    return certificate
