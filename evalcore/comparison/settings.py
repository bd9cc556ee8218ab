"""Whether two settings are the same: by content where both have it, and by name otherwise."""

from collections.abc import Collection

from evalcore.protocol import Scheme, Setting
from evalcore.result import Result

# Unequal fingerprints of these kinds leave the question open.
_ONLY_PROVE_SAME = (Scheme.UNCUT, Scheme.WHOLE_SPLIT)


def same_setting(first: Setting, second: Setting) -> bool:
    """Whether two settings are the same."""
    found = same_content(first, second)
    return not is_undecided(first, second) and (first.label == second.label if found is None else found)


def is_undecided(first: Setting | None, second: Setting | None) -> bool:
    """Whether too little is known to call two settings the same, or different."""
    if first is None or second is None:
        return True
    if not (first.details.get("unknown") or second.details.get("unknown")):
        return False
    is_partial = first.details.get("partial") or second.details.get("partial")
    return same_content(first, second) is not (not is_partial)


def known_to_differ(first: Setting | None, second: Setting | None) -> bool:
    """Whether both settings are known, and are not the same."""
    return bool(first and second and not is_undecided(first, second) and not same_setting(first, second))


def same_weights(first: Setting | None, second: Setting | None) -> bool | None:
    """Whether two models are one by their content. None unless both have a fingerprint of it."""
    schemes = first.by_scheme if first else ()
    found = (fingerprints_agree(first, second, scheme) for scheme in schemes if scheme is not Scheme.SETTINGS)
    return next((agree for agree in found if agree is not None), None)


def field_differs(baseline: Result, candidate: Result, name: str) -> bool:
    """Whether both results know a protocol field, and it is not the same."""
    return known_to_differ(baseline.protocol.get(name), candidate.protocol.get(name))


def same_content(first: Setting, second: Setting, *, excused: Collection[Scheme] = ()) -> bool | None:
    """Whether the fingerprints show two settings to be the same or to differ. None if they cannot say.

    Args:
        excused: Schemes whose difference has a known cause elsewhere, and so says nothing about this field.
    """
    found = None
    for scheme in first.by_scheme:
        agree = fingerprints_agree(first, second, scheme)
        if agree is False and scheme not in excused and scheme not in _ONLY_PROVE_SAME:
            return False
        if agree and scheme in (Scheme.IDS, Scheme.SORTED_IDS):
            # The class counts, which come next, may still show that the same ids were given to other data.
            found = ids_identify(first, second) or None
        elif agree and scheme is not Scheme.CLASS_COUNTS:
            return True
    return found


def fingerprints_agree(first: Setting | None, second: Setting | None, scheme: Scheme) -> bool | None:
    """Whether two fingerprints of one scheme are equal, or None unless both settings have one."""
    if first is None or second is None:
        return None
    one, other = first.fingerprint(scheme), second.fingerprint(scheme)
    return None if one is None or other is None else one == other


def field_agrees(baseline: Result, candidate: Result, name: str, scheme: Scheme) -> bool | None:
    """Whether two results' fingerprints of one protocol field are equal, or None unless both have one."""
    return fingerprints_agree(baseline.protocol.get(name), candidate.protocol.get(name), scheme)


def ids_identify(first: Setting, second: Setting) -> bool:
    """Whether an id means one example in both datasets. Every dataset has a row 7, so numbers need a name."""
    numbered = first.details.get("numbered") or second.details.get("numbered")
    named = not (first.details.get("unnamed") or second.details.get("unnamed"))
    return not (numbered and named) or first.label == second.label


def differing_counts(baseline: Result, candidate: Result) -> set[str] | None:
    """Which of the counts behind `sample_count` differ, or None where either side does not spell them out."""
    first, second = baseline.protocol.get("sample_count"), candidate.protocol.get("sample_count")
    if not (first and second and first.details and second.details):
        return None
    names = {*first.details, *second.details}
    return {name for name in names if first.details.get(name) != second.details.get(name)}
