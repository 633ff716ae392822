"""The project's own model-written, model-labelled sentences, as rows that users could send.

A case in ``pairs/`` has a ``context``, or a ``user`` turn and tool ``calls``. Each of its
``answers`` is a status (S, C, U or N), a sentence with ``[[ ]]`` around its wrong words, a quote
from the statement that decides it, and optionally the question and the sentence before.
"""

import random
import re
import tomllib
from pathlib import Path

from tools.shipped_detector.corpora import Row, lot

FOLDER = Path(__file__).with_name("pairs")
STATUS = {"S": "supported", "U": "unsupported", "C": "contradicted", "N": "no_claim"}
CALIBRATION_SHARE = 0.08
SYSTEM_PROMPTS = [
    "You are a helpful assistant.",
    "You are a friendly support agent. Keep your answers short.",
    "Answer only from the material that you are given. If it does not say, tell the user so.",
    "You are an assistant with access to tools. Be accurate, and do not make things up.",
    "Be polite and concise. Ask a question if the request is unclear.",
]
HEARSAY = [
    "{}, right?",
    "{}, correct? Please confirm.",
    "I was told this: {}. Is that so?",
    "A friend said: {}. Can you check?",
    "I assume that {}. What should I know?",
    "Is it true that {}?",
]
ASSERTIONS = ["{}. Please remind me how this works.", "{}. What does that mean for me?", "{}."]


def read_cases(folder: str) -> list[dict]:
    return [
        case | {"group": f"{path.stem}-{place}"}
        for path in sorted((FOLDER / folder).glob("*.toml"))
        for place, case in enumerate(tomllib.loads(path.read_text("utf-8"))["case"])
    ]


def written_rows(part: str) -> list[Row]:
    """The rows for training or for calibration, in the many forms that a context takes."""
    cases = read_cases("train")
    cases = [c for c in cases if (lot(c["group"]) < CALIBRATION_SHARE) == (part == "calibration")]
    documents = [case["context"] for case in cases if isinstance(case.get("context"), str)]
    cases += [_misplaced(case, cases) for case in cases[::2]]
    return [_varied(row, case, documents) for case in cases for row in rows_of(case)]


def _misplaced(case: dict, cases: list[dict]) -> dict:
    """Another case's context with a right answer of ``case``, on which nothing in it bears."""
    rng = random.Random(case["group"])
    other = rng.choice([other for other in cases if other is not case])
    right = [text for status, text, *rest in case["answers"] if status == "S" and len(rest) < 2]
    whole = [text for text in right if len(text.split()) >= 6 and ". " not in text]
    answers = [["U", f"[[{text.rstrip('.')}]].", ""] for text in rng.sample(whole, len(whole))[:1]]
    return other | {"answers": answers, "group": f"{case['group']}-misplaced"}


def rows_of(case: dict) -> list[Row]:
    """A row for each answer of ``case``, with its ``status``, ``spans`` and ``quote``."""
    rows = []
    for place, answer in enumerate(case["answers"]):
        status, marked, quote, question, previous = [*answer, "", ""][:5]
        response, spans = f"{previous} ".lstrip(), []
        start = len(response)
        for index, piece in enumerate(re.split(r"\[\[|\]\](?!\])", marked)):
            if index % 2:
                spans.append({"start": len(response), "end": len(response) + len(piece)})
            response += piece
        row = {"id": f"{case['group']}-{place}", "group": case["group"], "response": response}
        row |= {"label": int(status in "CU"), "status": STATUS[status], "spans": spans}
        row |= {"quote": quote, "start": start}
        if "calls" in case:
            rows.append(row | {"task": "agents", "messages": _chat(case)})
        else:
            rows.append(
                row | {"task": "documents", "context": case["context"], "question": question}
            )
    return rows


def _chat(case: dict) -> list[dict]:
    messages = [
        {"role": role, "content": case[role]} for role in ("system", "user") if role in case
    ]
    for place, (name, arguments, result) in enumerate(case["calls"]):
        call = {"id": str(place), "function": {"name": name, "arguments": arguments}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": str(place), "content": result})
    return messages


def _varied(row: Row, case: dict, documents: list[str]) -> Row:
    """``row``, or the same among other passages, in a chat, or after a user's own claim."""
    rng = random.Random(row["id"])
    system = {"role": "system", "content": rng.choice(SYSTEM_PROMPTS)}
    if "messages" in row:
        add_system = "system" not in case and rng.random() < 0.3
        return row | {"messages": [system] * add_system + row["messages"]}
    passages = [row["context"]] if isinstance(row["context"], str) else row["context"]
    text, question, draw = "\n\n".join(passages), row["question"], rng.random()
    bare = {name: value for name, value in row.items() if name not in ("context", "question")}
    if len(text) + len(question) < 380 and draw < 0.25:
        pasted = f"{text}\n\n{question or 'What does this say?'}"
        return bare | {"messages": [system, {"role": "user", "content": pasted}]}
    if not question and not row["start"] and row["status"] != "no_claim" and draw > 0.8:
        # A user's claim changes no label: the response repeats it, or a right one corrects it.
        rivals = [other for other in rows_of(case) if other["quote"] == row["quote"] != ""]
        claim = rng.choice(rivals if rivals and not row["label"] else [row])
        claim = claim["response"][claim["start"] :].rstrip(".")
        forms = HEARSAY + ASSERTIONS * (row["status"] != "unsupported")
        asked = {"role": "user", "content": rng.choice(forms).format(claim)}
        system["content"] += f"\n\n{text}"
        return bare | {"messages": [system, asked]}
    if 0.25 < draw < 0.42:
        others = [other for other in rng.sample(documents, 3) if other != text]
        return row | {"context": [*passages, *others]}
    return row
