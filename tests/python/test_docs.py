"""The docs' and the help's examples run, and the docs' links lead somewhere."""

import re

import doc_examples
import pytest
from doc_examples import BLOCK, PAGES, blocks, help_of, move_in, shell_examples, subcommands


def each_of(examples):
    return pytest.mark.parametrize("example", list(examples), ids=lambda example: example.place)


@each_of(each for each in shell_examples() if each.runnable() and not each.needs_python())
def test_the_commands_run(box, prepared, example):
    move_in(box, prepared)
    doc_examples.run_shell(box, example)


@each_of(blocks("sql"))
def test_the_sql_runs(box, prepared, example):
    box.profctl("query", prepared[0] / "sessions/baseline.db", "-", input=example.text)


@each_of(blocks("c"))
def test_the_c_compiles(box, example):
    source = box.write(example.text, "example.c")
    box.run("cc", "-fsyntax-only", "-Wall", "-Werror", f"-I{box.build}/include", source)


def test_no_command_hides_in_a_block_that_is_not_run():
    for page in PAGES:
        assert all(
            match[1] in (None, "", "text", "sh", "console", "sql", "c", "python", "cmake")
            for match in BLOCK.finditer(page.read_text())
        ), page.name
    for example in blocks(""):
        assert not re.search(r"^(\$ |profctl |profd )", example.text, re.M), example.place


def test_a_failure_anywhere_in_an_example_is_seen(box):
    example = doc_examples.Example("here", "sh", "profctl stats none && true\nprofctl list")
    doc_examples.at_home(box)
    with pytest.raises(AssertionError, match="there is no session 'none'"):
        doc_examples.run_shell(box, example)


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links_of(page):
    links = re.findall(r"\]\(([^)\s]+)\)", prose_of(page))
    return [link.partition("#") for link in links if "://" not in link]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in links_of(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_links_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {readme.parent / path for path, _, _ in links_of(readme)}


def test_all_help_has_one_layout_and_wrong_usage_one_status(box):
    for name in subcommands():
        text = help_of(name)
        assert re.match(rf"Usage: profctl {name} .*\nOptions:\n.*\nExamples:\n", text, re.S)
        assert max(map(len, text.splitlines())) <= 100, name
        done = box.profctl(name, "--format", "none", status=2)
        assert done.stdout == "" and done.stderr.startswith("profctl: "), name


def test_every_list_of_tables_has_the_same_ones_and_they_exist(box, prepared):
    session = prepared[0] / "sessions/baseline.db"
    listed = re.search(r"The tables are (.*?)\.", help_of("query"), re.S)[1]
    tables = set(re.findall(r"\w+", listed)) - {"and"}
    for table in tables:
        box.query(f"SELECT * FROM {table} LIMIT 1", session)
    views = {path.stem for path in box.source.glob("client/analysis/sql/*.sql")}
    assert views | {"spans", "step_ops", "thread_births"} <= tables
    error = box.profctl("query", session, "SELECT * FROM none", status=1).stderr
    readme = " ".join(box.column("SELECT text FROM readme", session))
    manual = " ".join(
        (box.source / "docs" / page).read_text() for page in ("sql.md", "analyses.md")
    )
    # The format fixes the readme's rows, so they cannot name an event table that came after it.
    later = re.search("gpu_calls(.*)op_stats", listed, re.S)[1]
    for text in (error, readme + later, manual):
        assert tables <= set(re.findall(r"\w+", text))
