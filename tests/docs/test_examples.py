"""The examples and links in the README and docs/ work."""

import os
import re
import subprocess

import pytest

from metalheap._torch import default_device
from support import ROOT, build_c_program, run_python

PAGES = [
    *sorted(ROOT.glob("*.md")),
    ROOT / "benchmarks/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]
FENCE = re.compile(r"(?:<!-- needs: (\w+) -->\n)?```(python|c)\n(.*?)```", re.S)
EXAMPLES = [
    pytest.param(*match.groups(), id=f"{page.stem}-{number}")
    for page in PAGES
    for number, match in enumerate(FENCE.finditer(page.read_text()), 1)
]


@pytest.mark.parametrize(("needs", "language", "code"), EXAMPLES)
def test_example_runs(needs, language, code, tmp_path, monkeypatch):
    if needs == "hub":
        if not os.environ.get("METALHEAP_TEST_HUB"):
            pytest.skip("it downloads a model, which METALHEAP_TEST_HUB=1 allows")
    elif needs and default_device() != needs:
        pytest.skip(f"torch has no {needs} device here")
    monkeypatch.chdir(tmp_path)
    if language == "python":
        run_python(code)
    else:
        (tmp_path / "example.c").write_text(code)
        subprocess.run([build_c_program(tmp_path / "example.c", tmp_path)], check=True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_manual_names_each_torch_that_the_wheels_are_for():
    rows = [line.split() for line in (ROOT / "tools/torch-builds.txt").read_text().splitlines()]
    page = (ROOT / "docs/install.md").read_text()
    for system, title in {"linux": "Linux on", "darwin": "macOS on"}.items():
        named = re.findall(r"\d+\.\d+\.\d+", re.search(rf"^\| {title}.*", page, re.M)[0])
        assert named == [row[1] for row in rows if row[0] == system] != []
