"""A result's protocol in one line, to be pasted into a paper."""

from __future__ import annotations

from evalcore.phrases import shortened
from evalcore.protocol import Scheme, Setting, digest
from evalcore.result import Result

_LONGEST_LABEL = 64
# These are named by their users, so that one name may stand for other content.
_KNOWN_BY_CONTENT = ("dataset", "reference")


def signature(result: Result) -> str:
    """The metric and each protocol field that it depends on. A field that is not known is a question mark."""
    fields = (
        f"{name}:{_short(name, result.protocol.get(name))}" for name in result.definition.protocol_fields
    )
    return " | ".join([result.metric, *fields])


def _short(name: str, setting: Setting | None) -> str:
    if setting is None:
        return "?"
    label, mark = setting.label, ""
    if len(label) > _LONGEST_LABEL:
        label, mark = shortened(label, _LONGEST_LABEL), digest(label)
    if name in _KNOWN_BY_CONTENT and setting.fingerprints:
        mark = next(filter(None, map(setting.fingerprint, Scheme)), mark)
    return label + (f" #{mark[-6:]}" if mark else "") + (" (declared)" if setting.declared else "")
