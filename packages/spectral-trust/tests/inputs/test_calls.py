"""Tool calls are found in every format, and checked against their tools."""

import json

import pytest

from spectral_trust.calls.recognition import Call, find_calls, has_prose
from spectral_trust.calls.schemas import call_faults

ARGUMENTS = {"to": 'Zoë "Z" 🙂', "sum": 50}
JSON = json.dumps(ARGUMENTS, ensure_ascii=False)
PYTHON = "bank.pay(to='Zoë \"Z\" 🙂',\n sum=50)"
OPENAI = {"name": "bank.pay", "arguments": JSON}
FORMATS = {
    "qwen": f'<tool_call>\n{{"name": "bank.pay", "arguments": {JSON}}}\n</tool_call>',
    "smollm2": f'<tool_call>[{{"arguments":{JSON} , "name": "bank.pay"}}]</tool_call>',
    "llama 3.1": f'<|python_tag|>{{"type": "function", "name": "bank.pay", "parameters": {JSON}}}',
    "llama custom": f"<function=bank.pay>{JSON}</function>",
    "llama 3.2": f"[{PYTHON}]",
    "python alone": PYTHON,
    "mistral": f'[TOOL_CALLS][{{"name": "bank.pay", "arguments": {JSON}, "id": "abcdefghi"}}]',
    "mistral 3": f"[TOOL_CALLS]bank.pay[ARGS]{JSON}",
    "mistral with id": f"[TOOL_CALLS]bank.pay[CALL_ID]abcdefghi[ARGS]{JSON}",
    "mistral stripped": f"bank.pay{JSON}",
    "openai": json.dumps([{"id": "call_1", "type": "function", "function": OPENAI}]),
    "gpt-oss": f"<|channel|>commentary to=functions.bank.pay <|constrain|>json<|message|>{JSON}",
    "qwen xml": '<tool_call>\n<function=bank.pay>\n<parameter=to>\nZoë "Z" 🙂\n</parameter>\n'
    "<parameter=sum>\n50\n</parameter>\n</function>\n</tool_call>",
}
PROPERTIES = {
    "to": {"type": "string", "pattern": "^[A-Z]"},
    "sum": {"type": "float", "minimum": 0},
    "unit": {"$ref": "#/$defs/unit"},
    "parts": {"type": "array", "items": {"type": "integer"}},
    "note": {"type": "a type that nobody knows"},
}
SCHEMA = {"properties": PROPERTIES, "required": ["to"], "$defs": {"unit": {"enum": ["EUR"]}}}
TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": SCHEMA}}]


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_call_and_where_its_arguments_stand(name):
    response = FORMATS[name]
    [call] = find_calls(response)
    assert (call.name, call.arguments) == ("bank.pay", ARGUMENTS)
    to, amount = (response[slice(*call.argument_spans[key])] for key in ARGUMENTS)
    assert amount == "50"
    assert to.strip("\\\"'").startswith("Zo")
    assert to.strip("\\\"'").endswith(("🙂", "\\ude42"))


@pytest.mark.parametrize("name", ["qwen", "llama custom", "llama 3.2", "mistral 3", "qwen xml"])
def test_several_calls_are_found_beside_prose_but_not_in_reasoning(name):
    call = FORMATS[name]
    assert len(find_calls(f"<think>{call}</think>Sure. {call}\nThen {call} is next.")) == 2


@pytest.mark.parametrize(
    "text",
    ["f(x) = 2", "See [note(1)]", "Use print(end='') here", '{"name": "Ada", "age": 3}', "{"],
)
def test_other_text_is_no_call(text):
    assert find_calls(text) == []


def test_a_call_inside_an_argument_is_only_a_value():
    inner = {"name": "g", "arguments": {}}
    [call] = find_calls(json.dumps({"name": "f", "arguments": {"next": inner}}))
    assert call.arguments == {"next": inner}


def test_xml_values_take_their_types_from_the_tool():
    response = "<function=pay><parameter=to>7</parameter><parameter=sum>7</parameter></function>"
    assert find_calls(response, TOOLS)[0].arguments == {"to": "7", "sum": 7}


@pytest.mark.parametrize("name", ["qwen", "smollm2", "llama 3.1", "mistral", "openai"])
def test_tags_are_no_prose(name):
    alone, beside = FORMATS[name], FORMATS[name] + " Done!"
    assert [has_prose(text, find_calls(text)) for text in (alone, beside)] == [False, True]


@pytest.mark.parametrize(
    ("name", "arguments", "faults"),
    [
        ("pay", {"to": "Al", "sum": 5, "unit": "EUR", "parts": [1], "note": 1}, []),
        ("refund", {}, [("unknown_tool", None)]),
        ("pay", "to Al", [("malformed_arguments", None)]),
        ("pay", {"type": "dict"}, [("missing_argument", "to"), ("unknown_argument", "type")]),
        ("pay", {"to": {"type": "string"}}, [("wrong_type", "to")]),
        ("pay", {"to": "Al", "sum": True}, [("wrong_type", "sum")]),
        ("pay", {"to": "Al", "parts": [1, "2"]}, [("wrong_type", "parts")]),
        ("pay", {"to": "al", "sum": -1}, [("invalid_value", "to"), ("invalid_value", "sum")]),
        ("pay", {"to": "Al", "unit": "USD"}, [("invalid_value", "unit")]),
    ],
)
def test_a_call_against_its_schema_names_the_argument(name, arguments, faults):
    found = call_faults(Call(name, arguments, 0, 0), TOOLS)
    assert [(fault.kind, fault.argument) for fault in found] == faults
