"""scripts/check-layout finds each kind of fault."""

import pytest

FOLDERS = (
    "common proto schema daemon client/lib client/python client/collectors client/analysis "
    "client/formats client/web client/profctl client/stacks"
).split()


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"client/web/a.c": '#include "client/analysis/analysis.h"'}, None),
        ({"client/web/a.c": '#include "client/analysis/stats/a.h"'}, "client/web may use only"),
        ({"schema/a.c": '#include "daemon/a.h"'}, "schema may use only"),
        (
            {"daemon/a/a.c": '#include "daemon/b/b.h"', "daemon/b/b.c": '#include "daemon/a/a.h"'},
            "include each other",
        ),
        ({"client/formats/a.c": 'fprintf(stderr, "done");'}, "neither prints"),
    ],
)
def test_the_layout_check(box, files, complaint):
    for folder in FOLDERS:
        (box.folder / folder).mkdir(parents=True)
    for name, text in files.items():
        (box.folder / name).parent.mkdir(exist_ok=True)
        (box.folder / name).write_text(text + "\n")
    check = box.run(box.source / "scripts/check-layout", box.folder, status=int(bool(complaint)))
    assert complaint in check.stderr if complaint else check.stderr == ""
