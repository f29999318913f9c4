from tests.support.cli import run, run_json

SOURCE = '''
from typing import Annotated
from uuid import UUID
from pydantic import BaseModel, Field, SecretStr
from beatqueue import task

class Line(BaseModel):
    sku: str = Field(alias="SKU")
    parts: list[Line] = []

class Opaque: ...

@task(bind=True, injected=["request"])
def order(
    self, request, id: UUID, lines: list[Line], *notes: bytes,
    count: Annotated[int, Field(gt=0, description="How many")] = 1, key: SecretStr = "hunter2",
) -> Line:
    """Place an order."""

@task
def odd(thing: Opaque, **rest: int): ...

@app.task
def plain(): ...
'''


def test_a_schema_describes_the_wire_form(project):
    project.define(SOURCE)
    schemas = run_json("schema")
    order, line = schemas["shop.order"], {"$ref": "#/$defs/Line"}
    assert list(schemas) == ["shop.odd", "shop.order"]
    assert (order["description"], order["x-result"]) == ("Place an order.", line)
    assert order["required"] == order["x-positional"] == ["id", "lines"]
    assert order["properties"] == {
        "id": {"type": "string", "format": "uuid"},
        "lines": {"type": "array", "items": line},
        "count": {"type": "integer", "exclusiveMinimum": 0, "description": "How many", "default": 1},
        "key": {"type": "string", "format": "password", "writeOnly": True},
    }
    assert order["$defs"]["Line"]["required"] == ["SKU"]
    assert order["x-extra-positional"]["anyOf"][1]["required"] == ["base64"]
    assert schemas["shop.odd"]["additionalProperties"] == {"type": "integer"}
    assert list(run_json("schema", "shop.odd")) == ["shop.odd"]
    assert "Did you mean 'shop.order'?" in run("schema", "order", exits=1).output
    assert "not declared with @task" in run("schema", "shop.plain", exits=1).output
