"""Stack samples as folded stacks and as pprof's protobuf, on made-up times."""

import gzip
import re
import shutil
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sessions import EPOCH, MINUTE, MS, PERIOD, SECOND, Session, moment, on_hosts

FLAME_GRAPH = Path("/usr/share/perl5/Devel/NYTProf/flamegraph.pl")
MAIN, LOAD, STEP = "<module> /job/train.py:9", "load /job/data.py:31", "step /job/train.py:4"
IN_MAIN = "<module> (/job/train.py:9)"
IN_LOAD, IN_STEP = f"{IN_MAIN};load (/job/data.py:31)", f"{IN_MAIN};step (/job/train.py:4)"
ODD_FRAMES = {
    "a;b /my job/x;y.py:1": r"a\x3bb (/my job/x\x3by.py:1)",
    "größe /数据/a\nb\r\x1b[2J\u2028.py:2": r"größe (/数据/a?b\x0d\x1b[2J\u2028.py:2)",
    '#<b>&" /job/a.py:0': r'\x23<b>&" (/job/a.py)',
    "7 :3": "7 ()",
    "(garbage collection)": "(garbage collection)",
}


def folded(box, *words, name="x.folded"):
    """Milliseconds by stack."""
    box.profctl("export", *words, "-o", name)
    return read_folded(box, name)


def read_folded(box, name):
    times = Counter()
    for line in (box.folder / name).read_text().splitlines():
        stack, microseconds = line.rsplit(" ", 1)
        times[stack] += int(microseconds) / 1000
    return times


def take_varint(data):
    number = shift = 0
    for byte in data:
        number |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            return number
    return None


def varints(data):
    data = iter(data)
    return list(iter(lambda: take_varint(data), None))


def fields(data):
    found, data = defaultdict(list), iter(data)
    while tag := take_varint(data):
        value = take_varint(data)
        found[tag >> 3].append(bytes(next(data) for _ in range(value)) if tag & 7 else value)
    return found


def pprof(box, *words):
    """The profile's fields, and for each sample its frames, its values and its labels."""
    box.profctl("export", *words, "-o", "x.pprof")
    profile = fields(gzip.decompress((box.folder / "x.pprof").read_bytes()))
    strings = profile[6] = [text.decode() for text in profile[6]]
    functions = {f[1][0]: (strings[f[2][0]], strings[f[4][0]]) for f in map(fields, profile[5])}
    lines = {place[1][0]: fields(place[4][0]) for place in map(fields, profile[4])}
    frames = {key: "{} {}:{}".format(*functions[at[1][0]], at[2][0]) for key, at in lines.items()}
    return profile, [
        (
            [frames[key] for key in reversed(varints(sample[1][0]))],
            varints(sample[2][0]),
            {strings[at[1][0]]: (at[3] or [strings[at[2][0]]])[0] for at in map(fields, sample[3])},
        )
        for sample in map(fields, profile[2])
    ]


def train(job):
    for step in range(4):
        job.step(step).runs(150 * MS, MAIN, LOAD, state="blocked", call="read")
        job.runs(100 * MS, MAIN, STEP)
    return job


def test_folded_stacks_have_the_wall_time_of_all_threads(box, session):
    job = session.process()
    job.thread().runs(SECOND, state="waiting_for_gil")
    job.thread().runs(PERIOD, MAIN, STEP, state="waiting_for_cpu")
    train(job)
    assert folded(box, session) == {IN_LOAD: 600, IN_STEP: 450, "(no Python frames)": 1000}
    assert len((box.folder / "x.folded").read_text().splitlines()) == 3
    assert folded(box, session, "--state", "on_cpu") == {IN_STEP: 400}
    both = {IN_LOAD: 600, IN_STEP: 50}
    assert folded(box, session, "--state=blocked,waiting_for_cpu") == both
    assert folded(box, session, "--state=blocked", "--state=waiting_for_cpu") == both
    done = box.profctl("export", session, "--format=folded", "--state=on_cpu", "-o", "-")
    assert done.stdout == f"{IN_STEP} 400000\n"
    assert "8 stack samples" in done.stderr


def test_windows_and_series_add_up(box, session):
    train(session.process())
    assert folded(box, session, "--steps", "1..2") == {IN_LOAD: 300, IN_STEP: 200}
    window = "--from", moment(140 * MS), "--to", moment(170 * MS)
    assert folded(box, session, *window) == {IN_LOAD: 10, IN_STEP: 20}
    for amount, count in ("70ms", 15), ("2steps", 2), ("1M", 1):
        words = "--split", amount, "--state=blocked", "-o", f"{amount}.folded"
        names = box.profctl("export", session, *words).stdout.split()
        assert len(names) == count
        assert sum((read_folded(box, name) for name in names), Counter()) == {IN_LOAD: 600}


def test_pprof_labels_each_sample(box):
    hosts, ranks = on_hosts(box, 2)
    train(ranks[0])
    ranks[1].step(0).runs(SECOND, MAIN, "wait /job/sync.py:2", state="waiting_for_gil")
    assert all(host.path for host in hosts)
    profile, samples = pprof(box, "hosts/")
    first = {"pid": 100, "tid": 100, "rank": 0, "host": "node0"}
    second = first | {"rank": 1, "host": "node1", "state": "waiting_for_gil"}
    assert samples == [
        ([MAIN, LOAD], [12, 600 * MS], first | {"state": "blocked", "system_call": "read"}),
        ([MAIN, STEP], [8, 400 * MS], first | {"state": "on_cpu"}),
        ([MAIN, "wait /job/sync.py:2"], [20, SECOND], second),
    ]
    assert (profile[6][0], profile[9], profile[10], profile[12]) == (
        "",
        [EPOCH],
        [SECOND],
        [PERIOD],
    )
    assert pprof(box, "hosts/", "--rank=1")[1] == samples[2:]
    assert pprof(box, "hosts/", "--state=on_cpu")[1] == samples[1:2]
    assert folded(box, "hosts/", "--rank=0", "--steps=3") == {IN_LOAD: 150, IN_STEP: 100}


def test_a_name_cannot_break_a_line_or_a_terminal(box, session):
    job = session.process()
    for frame in ODD_FRAMES:
        job.runs(PERIOD, frame, frame)
    assert folded(box, session) == {f"{shown};{shown}": 50 for shown in ODD_FRAMES.values()}
    assert all(text.isprintable() for text in pprof(box, session)[0][6])


def test_the_user_is_told_what_is_missing(box, session):
    train(session.process().lose("torn_sample", 2).lose("missed_sample", 3, SECOND))
    said = box.profctl("export", session, "-o", "x.folded").stderr
    profile, _ = pprof(box, session)
    comments = "\n".join(profile[6][index] for index in profile[13])
    for text in said, comments:
        assert "missing (torn_sample): 2 stack samples" in text
        assert "missing (missed_sample): 3 stack samples" in text
    assert "empty" not in said


def test_an_empty_profile_says_why(box, session):
    train(session.process().wait(SECOND))
    plain, refused = Session(box, "plain"), Session(box, "refused")
    plain.process().span("work", SECOND)
    refused.process().span("work", SECOND)
    refused.change("""UPDATE processes SET properties = '{"missing_stacks": "a sandbox"}'""")
    box.profctl("export", plain, "-o", "plain.json")
    box.profctl("import", "plain.json", "-o", "imported.db")
    for words, reason in [
        ((session, "--state=unknown"), "no thread was in that state"),
        ((session, "--to=+500ms"), "of another time or process"),
        ((plain,), "PROFD_SAMPLE_RATE=0"),
        ((refused,), "could not be taken.*\n.*a sandbox"),
        (("./imported.db",), "an imported trace has no"),
    ]:
        assert re.search(reason, box.profctl("export", *words, "-o", "x.folded").stderr)
        assert (box.folder / "x.folded").read_text() == ""


def test_the_outline_keeps_every_moment_of_a_profile(box):
    session = Session(box, keep=MINUTE)
    job = session.process()
    for _ in range(40):
        job.runs(100 * MS, MAIN, LOAD).runs(50 * MS, MAIN, STEP).wait(850 * MS)
    job.runs(2 * SECOND, MAIN).wait(10 * MINUTE).span("late", MS)
    assert session.query("SELECT sum(outline) FROM stack_samples") == [(120,)]
    assert folded(box, session) == {IN_LOAD: 4000, IN_STEP: 2000, IN_MAIN: 2000}
    assert "estimate" in box.profctl("export", session, "--to=+9020ms", "-o", "x.folded").stderr
    assert "left out 120 stack samples" in box.profctl("export", session, "-o", "x.json").stderr
    trace = box.trace("x.json")
    assert trace["profd"]["stacks"] == {"slices": 2, "left_out": 120}


def test_a_filter_that_would_do_nothing_is_refused(box):
    for words, advice in [
        (("--state=on_cpu", "-o", "x.json"), "-o stacks.folded"),
        (("--state=on_cpu", "--per-rank", "ranks"), "-o stacks.folded"),
        (("--state=on_cpu,idle", "-o", "x.pprof"), "'idle' is not one of on_cpu|"),
        (("--category=model", "--split=1s", "-o", "x.folded"), "--state"),
        (("--format=pprof", "-o", "x.folded"), "use -o x.pprof"),
    ]:
        assert advice in box.profctl("export", *words, status=2).stderr
    assert not list(box.folder.iterdir())


@pytest.mark.slow
def test_go_reads_the_profile(box, session):
    if not shutil.which("go"):
        pytest.skip("it needs Go: scripts/packages install profiles")
    job = train(session.process(rank=0).lose("torn_sample", 1))
    other = session.process(rank=1).runs(2 * SECOND, MAIN, STEP, state="waiting_for_cpu")
    for frame in ODD_FRAMES:
        other.runs(250 * MS, frame)
    job.thread().runs(SECOND)

    def ask(*words, name="x.pprof"):
        done = box.run("go", "tool", "pprof", *words, name, env={"GOTOOLCHAIN": "local"})
        assert not re.search("(?i)error|fail|symboliz", done.stderr)
        return done.stdout

    def top(*words, **options):
        rows = re.findall(
            r"(?m)^ *(\d+)(?:ms)? +\S+% +\S+% +(\d+)ms +\S+% +(.*)$",
            ask("-top", "-unit=ms", *words, **options),
        )
        return {name: (int(own), int(total)) for own, total, name in rows}

    box.profctl("export", session, "-o", "x.pprof")
    odd = dict.fromkeys(["a;b", "größe", '#<b>&"', "7", "(garbage collection)"], (250, 250))
    whole = {"<module>": (0, 3000), "step": (2400, 2400), "load": (600, 600)}
    assert top() == whole | odd | {"(no Python frames)": (1000, 1000)}
    assert top("-tagfocus=state=blocked") == {"<module>": (0, 600), "load": (600, 600)}
    assert top("-tagfocus=rank=0", "-lines")["step /job/train.py:4"] == (400, 400)
    assert top("-tagfocus=pid=101")["step"] == top("-tagfocus=rank=1")["step"] == (2000, 2000)
    assert {"state", "system_call", "pid", "rank", "tid"} <= set(
        re.findall(r"(\w+): Total", ask("-tags"))
    )
    assert "missing (torn_sample)" in ask("-comments")
    box.profctl("export", session, "--format=pprof", "-o", "x.pb.gz")
    assert top(name="x.pb.gz") == top()
    box.profctl("export", session, "--state=unknown", "-o", "x.pprof")
    assert "of 0 total" in ask("-top")


@pytest.mark.slow
def test_a_flame_graph_shows_each_frame(box, session):
    if not FLAME_GRAPH.exists():
        pytest.skip("it needs flamegraph.pl: scripts/packages install profiles")
    job = train(session.process())
    for frame in ODD_FRAMES:
        job.runs(250 * MS, frame)
    box.profctl("export", session, "-o", "x.folded")
    done = box.run("perl", FLAME_GRAPH, "--countname=us", "x.folded")
    assert done.stderr == ""
    titles = [title.text for title in ElementTree.fromstring(done.stdout).findall(".//{*}title")]
    shares = dict(re.fullmatch(r"(.*) \([\d,]+ us, (.*)%\)", title).groups() for title in titles)
    odd = [shown.translate(str.maketrans("<>", "()")) for shown in ODD_FRAMES.values()]
    assert shares == dict.fromkeys(odd, "11.11") | {
        "all": "100",
        "(module) (/job/train.py:9)": "44.44",
        "load (/job/data.py:31)": "26.67",
        "step (/job/train.py:4)": "17.78",
    }
