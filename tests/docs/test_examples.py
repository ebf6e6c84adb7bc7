"""The examples and links in the README and docs/ work."""

import re
import subprocess

import pytest

from metalheap._torch import default_device
from support import ROOT, build_c_program, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"(?:<!-- needs: (\w+) -->\n)?```(python|c)\n(.*?)```", re.S)
EXAMPLES = [
    pytest.param(*match.groups(), id=f"{page.stem}-{number}")
    for page in PAGES
    for number, match in enumerate(FENCE.finditer(page.read_text()), 1)
]


@pytest.mark.parametrize(("device", "language", "code"), EXAMPLES)
def test_example_runs(device, language, code, tmp_path, monkeypatch):
    if device and default_device() != device:
        pytest.skip(f"torch has no {device} device here")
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
