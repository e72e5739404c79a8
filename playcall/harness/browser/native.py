"""``humanish.browser-persona-trace.v1``: a replay, step by step, as humanish's tools read it."""

from typing import Literal, TypeAlias

from playcall.harness.evidence.trace import Record

Outcome: TypeAlias = Literal["passed", "blocked"]


class AssertionRecord(Record):
    id: str
    status: Outcome
    reason: str


class StepRecord(Record, kw_only=True):
    id: str
    label: str
    action: str
    status: Outcome
    reason: str
    url: str
    completed_at: str
    duration_ms: int
    assertions: list[AssertionRecord] | None = None
    screenshot_path: str | None = None


class ScenarioRecord(Record):
    id: str
    title: str
    source: str
    source_digest: str
    step_count: int


class Viewport(Record):
    width: int
    height: int
    device_scale_factor: int
    is_mobile: bool


class SurfaceRecord(Record):
    id: str
    label: str
    viewport: Viewport


class BrowserTrace(Record, kw_only=True):
    schema: Literal["humanish.browser-persona-trace.v1"]
    captured_at: str
    app_url: str
    browser_command: str
    duration_ms: int
    http_status: int | None = None
    ok: bool
    reason: str
    scenario: ScenarioRecord
    screenshot_path: str | None = None
    steps: list[StepRecord]
    surface: SurfaceRecord
    redaction: Literal["passed"]
