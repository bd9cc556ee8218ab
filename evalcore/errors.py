"""The errors that evalcore raises on purpose."""


class EvalcoreError(Exception):
    """Bad input, or a store that cannot be used. The message names the cause and is fit to show a user."""


class EvidenceUnavailableError(EvalcoreError):
    """A result's evidence was stored but cannot be read now."""
