"""What Streamlit's sign-in leaves open: downloads need it too, and a link survives it."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evalcore.protocol import digest

# A long identity is cut into cookies that all start so.
_IDENTITY_COOKIE = "_streamlit_user"
_LINK_COOKIE = "evalcore_link"
_LINK_SECONDS = 900
# The app's own fonts are under /static/media/.
_DOWNLOAD = re.compile(r"(?<!/static)/media/")
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


class Admitted:
    """The sign-ins that a page has let in. Only a page can ask Streamlit who a visitor is."""

    def __init__(self) -> None:
        self._identities: set[str] = set()

    def add(self, cookies: Mapping[str, str]) -> None:
        if identity := _identity(cookies):
            self._identities.add(identity)

    def has(self, cookies: Mapping[str, str]) -> bool:
        return _identity(cookies) in self._identities


def _identity(cookies: Mapping[str, str]) -> str:
    own = sorted(item for item in cookies.items() if re.fullmatch(rf"{_IDENTITY_COOKIE}(_\d+)?", item[0]))
    return digest(repr(own)) if own else ""


class SignInGuard:
    """ASGI middleware for a dashboard that requires sign-in."""

    def __init__(self, app: ASGIApp, admitted: Admitted) -> None:
        self.app, self.admitted = app, admitted

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, path = Request(scope), scope["path"].rstrip("/")
        if _DOWNLOAD.search(path) and not self.admitted.has(request.cookies):
            return await PlainTextResponse("Sign in to the dashboard first.", 403)(scope, receive, send)

        async def send_with_link(message: Message) -> None:
            if message["type"] == "http.response.start":
                _carry_link(request, path, MutableHeaders(scope=message))
            await send(message)

        return await self.app(scope, receive, send_with_link)


def _carry_link(request: Request, path: str, headers: MutableHeaders) -> None:
    """Keep the page that sign-in starts from in a cookie, and end there, where Streamlit would not."""
    cookie = Response()
    if path.endswith("/auth/login"):
        page = urlsplit(request.headers.get("referer", ""))
        link = f"{page.path}?{page.query}".removesuffix("?")
        cookie.set_cookie(_LINK_COOKIE, quote(link, safe="/?&=@"), max_age=_LINK_SECONDS, httponly=True)
    elif path.endswith("/oauth2callback") and "location" in headers:
        if _OWN_PAGE.fullmatch(link := unquote(request.cookies.get(_LINK_COOKIE, ""))):
            headers["location"] = link
        cookie.delete_cookie(_LINK_COOKIE)
    if "set-cookie" in cookie.headers:
        headers.append("set-cookie", cookie.headers["set-cookie"])
