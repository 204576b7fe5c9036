"""The OpenAPI document, with the categories and languages of the live bundle."""

import asyncio
import copy
from typing import Any

from fastapi import FastAPI
from fastapi.responses import JSONResponse

from flagpost import Classifier
from flagpost_stream.server.http.authorization import API_ROLES, create_router
from flagpost_stream.server.http.request import ServiceRequest

type JsonSchema = dict[str, Any]

any_role_router = create_router(*API_ROLES)
ROUTERS = (any_role_router,)


@any_role_router.get("/openapi.json", include_in_schema=False)
async def get_openapi_document(request: ServiceRequest) -> JSONResponse:
    # FastAPI generates the document on first use, which would stall the event loop.
    return JSONResponse(
        await asyncio.to_thread(_build_document, request.app, request.serving_state.classifier)
    )


def _build_document(app: FastAPI, classifier: Classifier) -> JsonSchema:
    document = copy.deepcopy(app.openapi())
    document["security"] = [{"token": []}]
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["info"]["description"] = (
        f"Categories: {', '.join(classifier.categories)}. Languages: {', '.join(classifier.languages)}."
    )
    _add_name_enums(
        document["components"]["schemas"], list(classifier.categories), list(classifier.languages)
    )
    return document


def _add_name_enums(schemas: dict[str, JsonSchema], categories: list[str], languages: list[str]) -> None:
    """Restrict the fields of `schemas` that name a category or a language.

    Flags and decisions stay unrestricted, because stored ones may come from an earlier bundle.
    """
    category_enum, language_enum = {"enum": categories}, {"enum": languages}
    for name, schema in schemas.items():
        # FastAPI appends "-Input" and "-Output" if a model's two schemas differ.
        match name.partition("-")[0]:
            case "Policy" | "CommunityPolicy":
                thresholds = _get_property(schema, "thresholds")
                thresholds["propertyNames"] = language_enum
                thresholds["additionalProperties"]["propertyNames"] = category_enum
                _get_property(schema, "auto_hide_thresholds")["propertyNames"] = category_enum
                _get_property(schema, "ignored_categories")["items"] |= category_enum
            case "Label":
                _get_property(schema, "categories")["propertyNames"] = category_enum
            case "Verdict":
                _get_property(schema, "language").update(language_enum)
                _get_property(schema, "scores")["propertyNames"] = category_enum
                _get_property(schema, "labels")["items"] |= category_enum


def _get_property(schema: JsonSchema, name: str) -> JsonSchema:
    """Return the schema of the property `name` or, if it is nullable, of its non-null branch."""
    property_schema: JsonSchema = schema["properties"][name]
    branches: list[JsonSchema] = property_schema.get("anyOf", [property_schema])
    return branches[0]
