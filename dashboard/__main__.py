"""The process that `evalcore ui` and `evalcore demo` become."""

import json
import os
import sys

from evalcore.errors import EvalcoreError

from .server.hosting import Hosting

status = 0
try:
    hosting = Hosting(**json.loads(os.environ.pop("EVALCORE_DASHBOARD", "{}")))

    # After the checks, so that a refusal is instant.
    from .app import main
    from .server.asgi import serve
    from .views.review import prepare

    serve(main, prepare, hosting)
except EvalcoreError as error:
    print(f"Error: {error}", file=sys.stderr, flush=True)
    status = 2
except KeyboardInterrupt:
    pass
# An orderly exit aborts if the thread that follows the store is inside DuckDB, and nothing is left to save.
os._exit(status)
