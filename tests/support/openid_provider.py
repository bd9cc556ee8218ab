"""A small OpenID Connect provider on loopback. Its sign-in form believes whatever address is typed."""

import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

CLIENT_ID = "evalcore-tests"
_FORM = '<form method="post"><label>Email <input name="email"></label><button>Continue</button></form>'


@contextmanager
def openid_provider():
    """Yield the address of the provider's metadata."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Provider)
    server.issuer = f"http://127.0.0.1:{server.server_port}"
    server.key = RSAKey.generate_key(2048, {"kid": "only"})
    server.claims_by_code = {}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"{server.issuer}/.well-known/openid-configuration"
    finally:
        server.shutdown()
        server.server_close()


class _Provider(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        if self.path.startswith("/authorize"):
            self._reply(_FORM, "text/html")
        elif self.path == "/keys":
            self._reply(json.dumps({"keys": [self.server.key.as_dict(private=False)]}))
        else:
            endpoints = {"authorization_endpoint": "authorize", "token_endpoint": "token", "jwks_uri": "keys"}
            described = {name: f"{issuer}/{path}" for name, path in endpoints.items()}
            self._reply(json.dumps({"issuer": issuer, **described}))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.path.startswith("/authorize"):
            self._grant(dict(parse_qsl(urlsplit(self.path).query)), form["email"])
        else:
            claims = self.server.claims_by_code.pop(form["code"])
            token = jwt.encode({"alg": "RS256", "kid": "only"}, claims, self.server.key)
            self._reply(json.dumps({"access_token": "unused", "token_type": "Bearer", "id_token": token}))

    def _grant(self, request, email):
        code, now = secrets.token_hex(8), int(time.time())
        self.server.claims_by_code[code] = {
            "iss": self.server.issuer,
            "aud": CLIENT_ID,
            "sub": email,
            "email": email,
            "email_verified": True,
            "nonce": request["nonce"],
            "iat": now,
            "exp": now + 600,
        }
        self.send_response(302)
        answer = urlencode({"code": code, "state": request["state"]})
        self.send_header("Location", f"{request['redirect_uri']}?{answer}")
        self.end_headers()

    def _reply(self, text, kind="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass
