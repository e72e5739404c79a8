"""Our own and the floor's workloads at a tiny size. Nothing here depends on how long they take."""

import dataclasses

import pytest
import trio

from benchmarks import workloads
from benchmarks.rows import FLOORS, OURS, ROWS
from benchmarks.runner import MeasurementFailed, run_once, run_rows
from benchmarks.sides.floor import Floor
from benchmarks.sides.playcall import Playcall
from benchmarks.work import EMISSIONS_PER_STEP, Agents, Job, WrongResult


def tiny(row):
    job = dataclasses.replace(row.job, count=min(row.job.count, 3), steps=min(row.job.steps, 4))
    ours = (
        OURS if row.name in ("step", "hosted", "fan-out", "abort-short", "start") else ("playcall",)
    )
    sides = tuple(side for side in row.sides if side in (*ours, *FLOORS))
    return dataclasses.replace(row, job=job, sides=sides, repeats=1)


def test_every_row_runs_and_passes_its_own_checks(tmp_path):
    rows = {row["name"]: row["samples"] for row in run_rows(list(map(tiny, ROWS)), tmp_path)}
    assert list(rows) == [row.name for row in ROWS]
    assert {len(samples) for row in rows.values() for samples in row.values()} == {1}
    assert rows["shell"] == {"playcall": [0], "floor": [2]}
    assert rows["calls"] == {"playcall": [1]}


def test_a_measurement_that_fails_its_check_gives_no_figure(tmp_path):
    with pytest.raises(MeasurementFailed, match="player and judge calls"):
        run_once("floor", Job("steps", steps=3), tmp_path)  # Only a reviewer's step can be last.


@pytest.mark.parametrize("side", [Floor, Playcall])
async def test_the_floor_emits_as_much_in_a_step_as_playcall(side, tmp_path):
    async def emissions(steps):
        engine = side(Job("steps", trace="sink"), tmp_path)
        await engine.run(Agents(steps, trio.lowlevel.checkpoint))
        return engine.sink.emissions

    assert await emissions(6) - await emissions(4) == 2 * EMISSIONS_PER_STEP


async def test_a_side_that_skips_the_work_is_caught(tmp_path):
    class Idle(Floor):
        async def run(self, agents):
            pass

    with pytest.raises(WrongResult, match="player and judge calls"):
        await workloads.steps(Idle(Job("steps"), tmp_path))


async def test_a_side_that_stores_nothing_is_caught(tmp_path):
    side = Playcall(Job("steps", durable=True), tmp_path)
    async with side.opened():
        with pytest.raises(WrongResult, match="steps traced"):
            await side.check(2)


async def test_an_abort_that_leaves_a_call_unpaired_is_caught(tmp_path):
    side = Playcall(Job("live", count=2, trace="sink"), tmp_path)
    deliver = side.sink.emit_telemetry

    async def lose_finishes(topic, payload):
        if payload.get("type") != "player.call.finished":
            await deliver(topic, payload)

    side.sink.emit_telemetry = lose_finishes
    with pytest.raises(WrongResult, match="calls traced"):
        await workloads.live(side)
