"""The documentation's code prints the output shown, its links resolve and it is complete."""

import re
import shlex
import shutil
from collections import Counter

import click
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main
from tests.support.paths import ROOT_DIRECTORY

DOCS = sorted((ROOT_DIRECTORY / "docs").glob("*.md"))
PAGES = [ROOT_DIRECTORY / "README.md", *DOCS]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read_page(page):
    return page.read_text(encoding="utf-8")


def parse_commands(script):
    """Return the arguments of each `fairopt` invocation in a shell script."""
    calls = re.findall(r"(?:^|&& )fairopt ([^|\n]*)", script.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(call) for call in calls]


def run_command(arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def has_code(page):
    return any(
        language == "python" or parse_commands(code)
        for language, code in BLOCK.findall(read_page(page))
    )


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read_page(page)), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def read_section(page, heading):
    return read_page(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]


@pytest.mark.parametrize("page", list(filter(has_code, PAGES)), ids=lambda page: page.name)
def test_page_code_blocks_run_and_print_the_documented_output(page, monkeypatch, tmp_path):
    shutil.copytree(ROOT_DIRECTORY / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace, printed = {}, ""
    for language, code in BLOCK.findall(read_page(page)):
        if language == "text" and printed:
            shown = [line for line in code.splitlines() if line.strip() != "..."]
            assert [line for line in shown if line not in printed.splitlines()] == [], printed
        if language == "python":
            exec(code, namespace)
        printed = "".join(map(run_command, parse_commands(code))) if language == "sh" else ""


def test_commands_in_the_examples_readme_run(monkeypatch, tmp_path):
    shutil.copytree(ROOT_DIRECTORY / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    calls = re.findall(r"`fairopt (.*?)`", read_page(ROOT_DIRECTORY / "examples/README.md"))
    assert calls
    assert all(run_command(shlex.split(call)) for call in calls)


@pytest.mark.parametrize(
    "page",
    [*PAGES, *ROOT_DIRECTORY.glob("[em]*/README.md")],
    ids=lambda page: str(page.relative_to(ROOT_DIRECTORY)),
)
def test_links_and_anchors_resolve(page):
    def is_broken(path, anchor):
        target = page.parent / path if path else page
        return not target.exists() or (anchor and list_anchors(target).count(anchor) != 1)

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", read_page(page)))
    assert [link for link in links if is_broken(*link)] == []


def test_readme_lists_every_page():
    listed = read_section(ROOT_DIRECTORY / "README.md", "Documentation")
    assert [page.name for page in DOCS if f"(docs/{page.name})" not in listed] == []


def test_reference_lists_every_public_name_once():
    public = fo.__all__
    listed = re.findall(
        r"`(\w+)`", read_section(ROOT_DIRECTORY / "docs/reference.md", "Public names")
    )
    assert Counter(listed) == Counter(public)


@pytest.mark.parametrize("name", main.commands)
def test_reference_lists_every_option_of_a_command_once(name):
    page = ROOT_DIRECTORY / "docs/command.md"
    own = re.findall(r"^\| (`-.*?) \|", read_section(page, f"`fairopt {name}`"), re.MULTILINE)
    rows = re.findall(
        r"^\| (`-.*?) \| (.*?) \|", read_section(page, "Shared options"), re.MULTILINE
    )
    shared_options = [
        option
        for option, command_names in rows
        if command_names.startswith("All") != (f"`{name}`" in command_names)
    ]
    options = [each for each in main.commands[name].params if isinstance(each, click.Option)]
    listed = re.findall(r"`(-[\w-]+)", " ".join(own + shared_options))
    assert Counter(listed) == Counter(flag for option in options for flag in option.opts)
