"""The manual pages, as mandoc judges and shows them."""

import re


def pages(box):
    return sorted((box.build / "share/man").glob("man*/*"))


def words(text):
    return " ".join(text.replace("`", "").split())


def shown(box, name):
    page = box.build / f"share/man/man{name[-1]}/{name}"
    text = box.run("mandoc", "-Tutf8", "-Owidth=1000", page).stdout
    return words(re.sub(".\b", "", text))


def test_no_page_has_a_fault(box):
    assert {"profctl.1", "profd.3", "profd.conf.5", "profd.8"} < {page.name for page in pages(box)}
    assert box.run("mandoc", "-Tlint", "-Wwarning", *pages(box), status=None).stdout == ""


def test_each_page_has_all_of_its_help(box, commands):
    helps = {"profd.8": box.run(box.programs / "profd", "--help").stdout}
    overview = shown(box, "profctl.1")
    for name, summary in commands.items():
        assert words(f"{name} {summary}") in overview
        assert words(f"profctl-{name} - {summary}") in shown(box, f"profctl-{name}.1")
        helps[f"profctl-{name}.1"] = box.profctl(name, "--help").stdout
    for page, help_text in helps.items():
        text = shown(box, page)
        for line in help_text.removeprefix("Usage: ").splitlines():
            assert re.fullmatch(r"\w+:", line) or words(line) in text, page


def test_the_configuration_s_page_has_each_setting_and_comment(box):
    text = shown(box, "profd.conf.5")
    for line in (box.source / "systemd/profd.conf").read_text().splitlines():
        assert words(line) in text


def test_the_library_s_page_has_each_call(box):
    text = shown(box, "profd.3")
    manual = (box.source / "docs/c-interface.md").read_text()
    for code in re.findall(r"`([^`\n]+)`", manual):
        assert code in text
    assert "](" not in text
    assert "|" not in text
