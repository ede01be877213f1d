"""Lowering rules name their arguments in strings, which the C compiler cannot check."""

import re
from pathlib import Path

import pytest
import torch

FOLDER = Path(__file__).parents[3] / "frontend" / "aten"
SOURCES = {path.name: path.read_text() for path in sorted(FOLDER.glob("*.c"))}
OPTIONS = re.search(r"#define BL_TENSOR_OPTIONS (.*)", (FOLDER / "schema.h").read_text())[1]
TYPES = set(re.findall(r'^    \{"(.*?)", ', SOURCES["schema.c"], re.M))


def rows(source):
    """The operator and the (type, name) of each parameter, for the rows that spell out a schema."""
    table = source.partition("\nconst bl_aten_rule bl_")[2].replace("BL_TENSOR_OPTIONS", OPTIONS)
    for operator, literals in re.findall(r'\(\s*"(\w+)",((?:\s*"[^"]*")+)', table):
        schema = "".join(re.findall(r'"([^"]*)"', literals))
        yield operator, [tuple(parameter.split(" ")) for parameter in schema.split(", ")]


TABLES = {name: list(rows(source)) for name, source in SOURCES.items() if any(rows(source))}


@pytest.mark.parametrize("file", TABLES)
def test_each_schema_is_that_of_an_aten_overload(file):
    def fits(parameters, schema):
        theirs = [argument.name for argument in schema.arguments if not argument.is_out]
        # A parameter of type Any stands for those of several overloads.
        return len(theirs) == len(parameters) and all(
            kind == "Any" or name == their for (kind, name), their in zip(parameters, theirs, strict=True)
        )

    for operator, parameters in TABLES[file]:
        assert {kind.removesuffix("?") for kind, _ in parameters} <= TYPES, operator
        schemas = torch._C._jit_get_schemas_for_operator(f"aten::{operator}")
        # Other releases lack a few of the operators.
        if schemas or torch.__version__.startswith("2.13."):
            assert any(fits(parameters, schema) for schema in schemas), (operator, parameters)


@pytest.mark.parametrize("file", TABLES)
def test_each_name_that_is_read_is_in_a_schema(file):
    """A misspelt name would read as None."""
    read = set(re.findall(r'(?:_at|is_given|text_is)\(\s*call,\s*"(\w+)"', SOURCES[file]))
    # An operator of our own has a row with a `.schema`, and a macro may hold what two of those share.
    literals = re.findall(
        r'(?:\.schema =|#define \w+_PARAMETERS)((?:[\s\\]*(?:"[^"]*"|\w+_PARAMETERS))+)', SOURCES[file]
    )
    own = re.findall(r" (\w+)[,\"]", "".join(literals))
    assert read <= {*own, *(name for _, parameters in TABLES[file] for _, name in parameters)}
