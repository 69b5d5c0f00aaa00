"""Requests to a TensorBoard that a test has started."""

import json
import urllib.error
import urllib.parse
import urllib.request


def request(url, route, *, form=None, body=None, headers=None, method=None, plugin="beholder", **query):
    """The status, and the reply as strict JSON."""
    data = urllib.parse.urlencode(form).encode() if form is not None else body and json.dumps(body).encode()
    headers = {**({"Content-Type": "application/json"} if body else {}), **(headers or {})}
    address = f"{url}data/plugin/{plugin}/{route}?{urllib.parse.urlencode(query)}"
    try:
        with urllib.request.urlopen(urllib.request.Request(address, data, headers, method=method), timeout=60) as reply:
            return reply.status, json.load(reply, parse_constant=_refuse)
    except urllib.error.HTTPError as error:
        with error:
            return error.code, json.load(error)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")
