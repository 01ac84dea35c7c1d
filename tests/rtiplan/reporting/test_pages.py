import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from browser import chromium, measure
from command_line import run

from rtiplan.commands._settings import toml_text
from rtiplan.demo import simulate_district
from rtiplan.figures import figure_of, new_axes, svg_text

SCHOOL = "<script>alert(1)</script> $\\frac{a$ 北"
NAME = "=Name <b>of "
STUDENT = '"><img src=x onerror=alert(1)>'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    files, settings, _ = simulate_district(month="june")
    monitored = files["demo_probes.csv"].student.iloc[-1]
    for name, table in files.items():
        table = table.astype(str).replace({"School 1": SCHOOL, str(monitored): STUDENT})
        table = table.assign(name=NAME + table.student) if name == "demo_scores.csv" else table
        table.to_csv(folder / name, index=False)
    (folder / "settings.toml").write_text(toml_text(settings), encoding="utf-8")
    run("analyze", "--settings", folder / "settings.toml")
    options = "--settings", folder / "settings.toml", "--fit", folder / "fit.npz"
    run(
        "student",
        *options,
        "--id",
        STUDENT,
        "--year-end",
        "2025-06-30",
        "--out",
        folder / "students",
    )
    next((folder / "students").iterdir()).rename(folder / "student.html")
    shutil.copy(next(folder.glob("teams/*script*/index.html")), folder / "team.html")
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    views = [(name, width) for name in ("report", "student") for width in (1280, 360)]
    texts = [
        ((folder / f"{name}.html").read_text(encoding="utf-8"), width) for name, width in views
    ]
    return dict(zip(views, measure(folder, texts), strict=True))


def test_every_figure_loads_and_nothing_runs_off_the_screen(seen):
    for page in seen.values():
        assert page["images"]
        assert all(image["width"] and image["alt"] for image in page["images"])
        assert page["overflow"] == page["deadLinks"] == 0
        assert not {"script", "link", "iframe"} & set(page["tags"])
        assert not re.search(r"\b(nan|None|inf)\b", page["text"])


def test_the_first_screen_answers_the_board(seen):
    report = seen["report", 1280]
    assert report["headerEnds"] < 680  # a small laptop's window
    opening = report["text"].partition("In this report")[0]
    for words in ("Tier 2 raised scores.", "How sure is that?", "What to do next"):
        assert words in opening


def test_names_stay_text_and_students_stay_out_of_the_report(seen, folder):
    assert SCHOOL in seen["report", 1280]["text"]
    assert STUDENT in seen["student", 1280]["text"]
    assert len(seen["student", 1280]["images"]) == 2
    report = (folder / "report.html").read_text(encoding="utf-8")
    assert "onerror" not in report
    assert "Name &lt;b" not in report
    assert not re.search(r"\b10\d{4}\b", seen["report", 1280]["text"])


def test_the_boards_part_has_no_jargon(seen):
    board, appendix = seen["report", 1280]["text"].split("\nAppendix, for the analyst\n")[::2]
    for words in ("backdoor", "Almond", "Rows set aside", "rtiplan check"):
        assert words in appendix and words not in board
    assert not re.search(r"--\w|\w_\w", board)
    assert "Cost of a seat" in board.partition("What to do next")[0]


def test_the_teams_page_names_children_links_to_their_pages_and_sorts(folder):
    (page,) = folder.glob("teams/*script*/index.html")
    text = page.read_text(encoding="utf-8")
    links = set(re.findall('href="([^#"]+)"', text))
    assert len(links) > 70 and all((page.parent / link).is_file() for link in links)
    assert "'=Name" in (page.parent / "changes.csv").read_text(encoding="utf-8")
    wide, narrow = measure(folder, [(text, 1280), (text, 360)], click="Latest score")
    assert SCHOOL in wide["text"] and NAME in wide["text"] and "b" not in wide["tags"]
    assert wide["overflow"] == narrow["overflow"] == 0
    assert not re.search(r"\b(nan|None|inf)\b|https?:", wide["text"])
    rows = wide["text"].split("Enter support")[2].split("Stay in support")[0]
    scores = list(map(int, re.findall(r"Tier 2\s+(\d+)", rows)))
    assert len(scores) > 10 and scores == sorted(scores)
    assert json.loads((folder / "result.json").read_text())["plan"]["changes"]["enter"] > 100


@pytest.mark.parametrize(("name", "most"), [("report", 14), ("student", 2), ("team", 8)])
def test_it_prints_on_few_sheets(folder, name, most):
    chromium(folder / f"{name}.html", f"--print-to-pdf={folder / 'printed.pdf'}")
    assert 1 <= len(re.findall(rb"/Type /Page\b", (folder / "printed.pdf").read_bytes())) <= most


def test_a_figure_keeps_its_labels_as_written():
    axes = new_axes(2)
    axes.set_yticks([0], [SCHOOL + "\x01"])
    svg = ElementTree.fromstring(svg_text(figure_of(axes)))
    assert SCHOOL in svg.itertext()
