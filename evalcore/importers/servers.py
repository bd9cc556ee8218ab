"""Which server answered, without its address."""

from evalcore._util.redaction import address_digest
from evalcore.importers import json_values
from evalcore.importers.json_values import Json

_ADDRESSES = ("model_base_url", "base_url", "api_base", "inference_server_address", "host")


def server_in(*arguments: Json) -> str | None:
    """A digest of the first address among a model's arguments. One name may be another model elsewhere.

    A local server takes whichever port is free, so that port is left out, as are keys.

    >>> server_in({"base_url": "http://localhost:81/v1"}) == server_in({"base_url": "127.0.0.1:82/v1/"})
    True
    """
    given = (address for each in arguments for address in json_values.picked(each, _ADDRESSES).values())
    return address_digest(json_values.text(next(given, None)))
