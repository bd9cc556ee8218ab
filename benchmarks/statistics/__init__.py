"""How often each 95% interval covers the truth, and each test claims a difference that is not there.

Every case draws results from a known population, through the library's own metrics and `compare`.
"""
