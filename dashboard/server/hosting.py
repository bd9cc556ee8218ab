"""Who may reach the dashboard, and what they may do there."""

import importlib.util
import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalcore.errors import EvalcoreError

_ALLOWED_ENTRY = re.compile(r"[^@\s,*]*@[^@\s,*]+")
_AUTH_KEYS = ("redirect_uri", "cookie_secret", "client_id", "client_secret", "server_metadata_url")


@dataclass(frozen=True, kw_only=True)
class Hosting:
    """The options of `evalcore ui` and `evalcore demo`."""

    tracking_uri: str | None = field(default=None, repr=False)
    host: str = "127.0.0.1"
    port: int | None = None
    allow: Sequence[str] = ()
    behind_proxy: bool = False
    read_only: bool = False
    no_browser: bool = False
    demo: bool = False

    def __post_init__(self) -> None:
        if not _is_loopback(self.host) and not (self.allow or self.behind_proxy):
            raise EvalcoreError(
                f"On {self.host or 'every address'}, anyone who can reach this machine could read every run "
                "and write notes. Add --allow EMAIL to require sign-in, or --behind-proxy if a proxy decides "
                "who gets in."
            )
        for entry in self.allow:
            if not _ALLOWED_ENTRY.fullmatch(entry):
                raise EvalcoreError(
                    f"--allow takes one email address, or a domain such as @example.org, but got {entry!r}."
                )

    @property
    def is_personal(self) -> bool:
        """Whether only this machine's own browser is expected."""
        return not (self.allow or self.behind_proxy)

    def admits(self, claims: Mapping[str, Any]) -> bool:
        """Whether the allow-list lets in the holder of these OpenID claims."""
        email = claims.get("email")
        # Some providers leave the claim out, as they issue addresses themselves. Some spell it as text.
        if not isinstance(email, str) or str(claims.get("email_verified", True)).lower() != "true":
            return False
        name, _, domain = email.partition("@")
        # Outside ASCII, two different addresses can have one lower case.
        spellings = {email.lower(), f"@{domain.lower()}"} if name and email.isascii() else set()
        return any(entry.lower() in spellings for entry in self.allow)


def check_sign_in(auth: Mapping[str, Any]) -> None:
    """Refuse to start with a sign-in that could not work. `auth` is that section of Streamlit's secrets."""
    if missing := [key for key in _AUTH_KEYS if not auth.get(key)]:
        raise EvalcoreError(
            f"--allow needs an OpenID Connect provider, but [auth] in .streamlit/secrets.toml has no "
            f"{', '.join(missing)}."
        )
    if not all(importlib.util.find_spec(name) for name in ("authlib", "httpx")):
        raise EvalcoreError('Sign-in needs Streamlit\'s auth extra: pip install "streamlit[auth]"')


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
