"""GitHub's OpenAPI description, as the judge of what the stand-in is asked and answers."""

import json
import re
from functools import cache

import jsonschema

from support import PROJECT

_SAMPLES = {"integer": 0, "number": 0, "boolean": False, "string": "", "array": []}


def _with_nulls(node):
    """OpenAPI 3.0 says `nullable` where JSON Schema has a second type."""
    if node.get("nullable") is True:
        return {"anyOf": [{**node, "nullable": False}, {"type": "null"}]}
    return node


@cache
def _description():
    path = PROJECT / ".venv/tools/api.github.com.json"
    assert path.exists(), "run these tests with `make test-forge`, which fetches the description"
    return json.loads(path.read_bytes(), object_hook=_with_nulls)


def _resolved(node):
    while "$ref" in node:
        steps, node = node["$ref"].split("/")[1:], _description()
        for step in steps:
            node = node[step]
    return node


def _validate(value, schema):
    whole = {"allOf": [schema], "components": _description()["components"]}
    jsonschema.Draft4Validator(whole).validate(value)


def _schema(part):
    return _resolved(part).get("content", {}).get("application/json", {}).get("schema")


def _plain(schema):
    schema = _resolved(schema)
    choices = schema.get("anyOf") or schema.get("oneOf")
    return _plain(choices[0]) if choices else schema


class Operation:
    def __init__(self, method, template):
        self._spec = _description()["paths"][template][method.lower()]

    def check_request(self, query, body):
        listed = map(_resolved, self._spec.get("parameters", ()))
        known = {each["name"]: each for each in listed if each["in"] == "query"}
        assert {name for name in known if known[name].get("required")} <= set(query) <= set(known)
        for name, value in query.items():
            schema = known[name]["schema"]
            _validate(int(value) if schema.get("type") == "integer" else value, schema)
        if "requestBody" in self._spec:
            schema = _schema(self._spec["requestBody"])
            _validate(body, schema)
            assert set(body) <= set(_plain(schema)["properties"]), body
        else:
            assert body is None

    def reply(self, status, fields):
        """With the other fields that GitHub always sends. One that it never sends is an error."""
        schema = _schema(self._spec["responses"][str(status)])
        whole = _completed(fields, schema)
        _validate(whole, schema)
        return whole


def _completed(value, schema):
    plain = _plain(schema)
    if isinstance(value, list):
        return [_completed(each, plain["items"]) for each in value]
    if not isinstance(value, dict):
        return value
    known = plain["properties"]
    filler = {name: _sample(known[name]) for name in plain.get("required", ()) if name not in value}
    return {**filler, **{name: _completed(each, known[name]) for name, each in value.items()}}


def _sample(schema):
    if {"type": "null"} in _resolved(schema).get("anyOf", ()):
        return None
    plain = _plain(schema)
    if "enum" in plain:
        return plain["enum"][0]
    return _completed({}, plain) if "properties" in plain else _SAMPLES.get(plain.get("type"), {})


def matcher(template):
    return re.compile(re.sub(r"\{\w+}", "([^/]+)", template))
