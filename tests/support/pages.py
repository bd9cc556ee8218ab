"""A page as Streamlit runs it, without a browser."""

import base64
import html
import json
import re
from urllib.parse import parse_qs, urlsplit

import numpy as np
from streamlit.testing.v1 import AppTest


def one_page(site, path):
    from evalcore.dashboard.app import draw

    draw(site, path)


class Page:
    def __init__(self, site, link):
        address = urlsplit(link.removeprefix("./"))
        self.app = AppTest.from_function(one_page, args=(site, address.path), default_timeout=120)
        self.app.query_params.update(parse_qs(address.query, keep_blank_values=True))
        self.app.run()
        assert not self.app.exception

    @property
    def html(self):
        return "\n".join(json.loads(panel.proto.json)["html"] for panel in self.app.get("bidi_component"))

    @property
    def text(self):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", self.html)).split())

    @property
    def links(self):
        return [html.unescape(link) for link in re.findall(r'href="(\./[^"]*)"', self.html)]

    @property
    def buttons(self):
        return {button.label for button in self.app.button}

    def lines(self, place=0):
        """The x and y of each named line of one chart."""
        traces = json.loads(self.app.get("plotly_chart")[place].proto.spec)["data"]

        def numbers(array):
            return (
                array if isinstance(array, list) else np.frombuffer(base64.b64decode(array["bdata"])).tolist()
            )

        return {each["name"]: (numbers(each["x"]), numbers(each["y"])) for each in traces if "name" in each}

    def traces(self):
        (chart,) = self.app.get("plotly_chart")
        return [trace for trace in json.loads(chart.proto.spec)["data"] if trace.get("hoverinfo") != "skip"]


def in_order(text, *parts):
    return re.search(".*".join(map(re.escape, parts)), text) is not None
