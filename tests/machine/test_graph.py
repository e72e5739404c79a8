import html
import re

from playcall.machine.graph import edges, mermaid
from playcall.machine.load import from_data, loads
from tests.machine.samples import EVERY_KIND


def test_edges_list_every_way_between_states():
    assert [(edge.source, edge.target, edge.label) for edge in edges(loads(EVERY_KIND))] == [
        ("ready", "plan", ""),
        ("ready", "build", "jump"),
        ("plan", "build", ""),
        ("build", "verify", ""),
        ("build", "lost", "on limit"),
        ("verify", "confirm", "if score > 7"),
        ("verify", "build", "if visits.build < options.rounds"),
        ("verify", "lost", "otherwise"),
        ("verify", "lost", "on error"),
        ("confirm", "release", "yes"),
        ("confirm", "lost", "no"),
        ("release", "done", ""),
    ]


def test_a_parallel_state_is_drawn_around_its_branches():
    lines = [line.strip() for line in mermaid(loads(EVERY_KIND)).splitlines()]
    start = lines.index('subgraph s2["verify"]')
    assert lines[start + 1 : start + 4] == [
        's3[/"tests<br>#36; make test"/]',
        's4["review<br>reviewer"]',
        "end",
    ]
    assert 's2 -.->|"on error"| s8' in lines


def test_text_in_a_drawing_stays_text():
    odd = '"] --> x|<b>`_a_` %% #35; é direction TB'
    states = {
        odd: {"ask": f"{odd}\nmore", "on_error": "failed", "outcomes": {odd: {"next": "end"}}},
        "end": {"final": "success"},
    }
    drawing = mermaid(from_data({"schema": 1, "id": "p", "start": odd, "states": states}))
    assert re.sub(r'"[^"\n]*"', "_", drawing).split("\n    ") == [
        "flowchart TD",
        "ready((_))",
        "s0{{_}}",
        "s1([_])",
        "failed((_))",
        "ready --> s0",
        "s0 -->|_| s1",
        "s0 -.->|_| failed\n",
    ]
    label = re.search(r'-->\|"(.*)"\|', drawing)[1]
    assert not set("<>`%|_").intersection(label)
    assert "direction TB" not in drawing
    assert html.unescape(label.replace("#", "&#")) == odd
