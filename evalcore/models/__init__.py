"""Running models: Hugging Face scoring and sampling, and image feature extractors. torch is optional."""
