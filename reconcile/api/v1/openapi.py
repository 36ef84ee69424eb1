"""The OpenAPI document: what django-ninja derives, with the problems and the callbacks added."""

from functools import cache
from typing import Any

from ninja import NinjaAPI
from pydantic.json_schema import models_json_schema

from reconcile.api.problems import MEDIA_TYPE, Kind
from reconcile.api.v1 import shapes

_SCHEMAS = "#/components/schemas/"
_NEVER_ON_READS = (Kind.MALFORMED.value[0], Kind.REFUSED.value[0], Kind.TOO_LARGE.value[0])


def _content(name: str, media_type: str = "application/json") -> dict[str, Any]:
    return {"content": {media_type: {"schema": {"$ref": _SCHEMAS + name}}}}


@cache
def document(api: NinjaAPI) -> dict[str, Any]:
    described = dict(api.get_openapi_schema(path_prefix=""))
    _, more = models_json_schema(
        [(shapes.Problem, "validation"), (shapes.Callback, "validation")], ref_template=_SCHEMAS + "{model}"
    )
    described["components"]["schemas"] = {**more["$defs"], **described["components"]["schemas"]}
    titles: dict[int, list[str]] = {}
    for kind in Kind:
        if kind is not Kind.METHOD_NOT_ALLOWED:
            titles.setdefault(kind.value[0], []).append(f"{kind.value[1]}.")
    described["components"]["responses"] = {
        f"Problem{status}": {"description": " ".join(texts), **_content("Problem", MEDIA_TYPE)}
        for status, texts in titles.items()
    }
    for methods in described["paths"].values():
        for method, operation in methods.items():
            for status in titles:
                if method != "get" or status not in _NEVER_ON_READS:
                    operation["responses"][status] = {"$ref": f"#/components/responses/Problem{status}"}
    described["webhooks"] = {
        "step": {
            "post": {
                "summary": "A lookup, send or redo for your service to carry out",
                "description": "Signed as Standard Webhooks, and sent once to the URL in the TOML file.",
                "requestBody": {"required": True, **_content("Callback")},
                "responses": {"200": {"description": "What came of it.", **_content("Report")}},
            }
        }
    }
    return described
