"""Evaluation metrics that carry their protocol, so that only what can be compared is compared.

The public names are listed in `__init__.pyi`. Each is imported on first use, so `import evalcore` is instant.
The submodules are private.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
