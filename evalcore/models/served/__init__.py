"""Models behind an OpenAI-compatible API: sampling, scoring and judging, without torch."""
