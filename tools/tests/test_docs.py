"""Runs every page's examples, compares the output that it shows, and follows its links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("packages/*/*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^```(python|sh|output)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)]*))?\)")
MEASURED = re.compile(r"-?(?:\d+\.\d+|\d+(?=%))")


def name(page):
    return str(page.relative_to(ROOT))


def shows(shown, printed):
    """Whether ``printed`` holds the lines ``shown``, of which ``...`` stands for any.

    Processors round differently, so a decimal or a percentage may be off by two in its last place.
    """
    lines = iter(printed.splitlines())
    may_skip = True
    for line in shown.splitlines():
        if line == "...":
            may_skip = True
            continue
        tried = lines if may_skip else [next(lines, "(the end)")]
        if not any(is_alike(line, other) for other in tried):
            return False
        may_skip = False
    return True


def is_alike(line, other):
    if MEASURED.sub("#", line).split() != MEASURED.sub("#", other).split():
        return False
    return all(
        abs(float(one) - float(two)) < 2.5 / 10 ** len(one.partition(".")[2])
        for one, two in zip(MEASURED.findall(line), MEASURED.findall(other), strict=True)
    )


def test_stale_output_is_noticed():
    printed = "Loading\n3 heads give 98%\nfirst  0.51\nsecond  0.20"
    assert shows("3 heads give 97%\n...\nsecond 0.22", printed)
    assert shows("random 0.00", "random -0.01")
    assert not shows("first -0.51", printed)
    for stale in ("4 heads give 98%", "3 heads give 90%", "first 0.54", "Loading\nfirst 0.51"):
        assert not shows(stale, printed)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name)
def test_the_page_s_examples_run(page, tmp_path, monkeypatch, capsys):
    for folder in ("docs", "packages", "tools"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("GRAPH_SKEL_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    namespace, printed = {"__name__": "example"}, ""
    for language, code in BLOCK.findall(page.read_text()):
        if language == "output":
            assert shows(code, printed), f"The page shows:\n{code}\nIt printed:\n{printed}"
        elif language == "python":
            exec(compile(code, name(page), "exec"), namespace)
            printed = capsys.readouterr().out
        else:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            done = subprocess.run(["bash", "-ec", code], text=True, **pipes)
            assert done.returncode == 0, f"{code}\n{done.stdout}"
            printed = done.stdout


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_page_s_links_lead_somewhere(page):
    for path, anchor in LINK.findall(re.sub(r"(?s)```.*?```", "", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", h).replace(" ", "-") for h in headings], path
