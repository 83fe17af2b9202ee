"""The server behind the page. It listens on loopback, and answers only the page itself.

Other users of the machine lack the token in the address. A site whose name has been pointed at
loopback sends its own name as the Host, and any other site sends its own Origin.
"""

import json
import re
import secrets
import socketserver
import sys
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import Any

from pydantic import ValidationError

from egs.io import InputError
from egs_diagnosis.asking.interview import Interview, Message

# With any port, since the near end of an SSH tunnel may have another than ours.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_FILES = {
    "": ("ask.html", "text/html"),
    "ask.js": ("ask.js", "text/javascript"),
    "ask.css": ("ask.css", "text/css"),
}
_POLICY = (
    "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_FOR_QUESTIONS = f"{_POLICY}; script-src 'self'; style-src 'self'; connect-src 'self'"
_FOR_RESULT = f"{_POLICY}; style-src 'unsafe-inline'"
_LARGEST_MESSAGE = 1 << 20
_SECONDS_TO_FETCH = 2


class Server(socketserver.ThreadingTCPServer):
    """Serves ``interview`` at ``address`` until it is closed. Port 0 is any that is free."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # There it would let others share the port.

    def __init__(self, interview: Interview, port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Cannot use port {port}: {error.strerror}. Change --port.") from error
        self.interview, self.token = interview, secrets.token_urlsafe(24)
        self.port = self.server_address[1]
        self.address = f"http://127.0.0.1:{self.port}/{self.token}/"
        self.result: str | None = None
        self.was_fetched = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def show_result(self, page: str) -> None:
        """Give an open page a moment to move on to this one, which a tunnel has no other way to."""
        self.result = page
        self.was_fetched.wait(_SECONDS_TO_FETCH)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):  # A tab may close at any time.
            super().handle()

    def log_message(self, *_: Any) -> None:
        """Nothing is logged, since every address holds the token."""

    def do_GET(self) -> None:
        asked, result = self._asked(), self.server.result
        if asked in _FILES:
            name, kind = _FILES[asked]
            content = resources.files("egs_diagnosis.asking").joinpath(name).read_text("utf-8")
            self._send(HTTPStatus.OK, content, kind)
        elif asked == "state":
            state = self.server.interview.state() if result is None else {"phase": "done"}
            self._send(HTTPStatus.OK, json.dumps(state), "application/json")
        elif asked == "result" and result is not None:
            self._send(HTTPStatus.OK, result, "text/html", _FOR_RESULT)
            self.server.was_fetched.set()
        else:
            self._send(HTTPStatus.FORBIDDEN, "Open the address that egs repair printed.")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if self._asked() != "state" or "Origin" not in self.headers:
            return self._send(HTTPStatus.FORBIDDEN, "Only the page itself can answer.")
        if not re.fullmatch("[0-9]{1,9}", length) or int(length) > _LARGEST_MESSAGE:
            return self._send(HTTPStatus.BAD_REQUEST, "The message is too long.")
        try:
            message = Message.model_validate_json(self.rfile.read(int(length)))
            is_taken = self.server.interview.receive(message)
        except ValidationError:
            return self._send(HTTPStatus.BAD_REQUEST, "The message is not one of the page's.")
        except InputError as error:
            return self._send(HTTPStatus.BAD_REQUEST, str(error))
        return self._send(HTTPStatus.OK if is_taken else HTTPStatus.CONFLICT, "")

    def _asked(self) -> str | None:
        """What follows the token, or ``None`` if the request is not the page's own."""
        host = self.headers.get("Host", "")
        token, slash, rest = self.path.removeprefix("/").partition("/")
        is_own = (
            _LOOPBACK.fullmatch(host)
            and self.headers.get("Origin") in (None, f"http://{host}")
            and secrets.compare_digest(token.encode(), self.server.token.encode())
        )
        return rest if is_own and slash else None

    def _send(
        self, status: HTTPStatus, text: str, kind: str = "text/plain", policy: str = _FOR_QUESTIONS
    ) -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", policy)
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("Referrer-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)
