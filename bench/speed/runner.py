"""Times the cases one side after another, and keeps each figure as soon as it has it."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from speed.case import Case
from speed.floors import Ceilings
from speed.processes import BenchError
from speed.results import FLOOR, OURS, Report, Result
from speed.rig import Rig
from speed.tables import describe_ceilings, figure


class Runner:
    def __init__(
        self, rig: Rig, report: Report, path: Path | None, ceilings: Ceilings | None = None
    ) -> None:
        """Without `ceilings`, it measures them."""
        self._rig = rig
        self._report = report
        self._path = path
        self._started = time.monotonic()
        self._ceilings = ceilings
        self._ceilings_error = ""
        self.has_failures = False

    def result_of(self, case: Case) -> Result:
        return self._report.entry(Result(case.row, case.work, case.unit, case.targets))

    def time_ours(self, cases: list[Case]) -> None:
        if not self._ceilings and any(case.needs_ceilings for case in cases):
            self._measure_ceilings(any(case.needs_fp8_rate for case in cases))
        for case in cases:
            self._record(case, OURS, partial(self._time_our_case, case))
            if not case.defers_baselines:
                self._time_baselines(case)
        for case in cases:
            if case.defers_baselines:
                self._time_baselines(case)

    def time_peers(self, cases: list[Case], peers: tuple[str, ...]) -> None:
        for case in cases:
            for peer in filter(case.peers.__contains__, peers):
                self._record(case, peer, partial(case.peers[peer], self._rig))

    def _time_baselines(self, case: Case) -> None:
        for name, measure in case.baselines.items():
            self._record(case, name, partial(measure, self._rig))

    def _measure_ceilings(self, needs_fp8_rate: bool) -> None:
        try:
            self._ceilings = self._rig.ceilings()
            if needs_fp8_rate:
                self._ceilings = replace(self._ceilings, fp8_flops_per_second=self._rig.fp8_rate())
        except (BenchError, OSError) as error:
            self._ceilings_error = f"a ceiling was not measured: {error}"
            self._say(f"Floors will be missing, because {self._ceilings_error}")
            self.has_failures = True
        if self._ceilings:
            self._say(describe_ceilings(self._ceilings))
            self._report.ceilings = self._report.ceilings or self._ceilings

    def _time_our_case(self, case: Case) -> float:
        timing = case.ours(self._rig)
        result = self.result_of(case)
        result.seconds.update(timing.references)
        result.note = timing.note
        if not timing.costs:
            return timing.seconds
        result.seconds.pop(FLOOR, None)
        result.errors.pop(FLOOR, None)
        result.ceilings = None
        if not self._ceilings or (case.needs_fp8_rate and self._ceilings_error):
            result.errors[FLOOR] = self._ceilings_error
        else:
            result.seconds[FLOOR] = self._ceilings.floor(timing.costs)
            if self._ceilings != self._report.ceilings:
                result.ceilings = self._ceilings
        return timing.seconds

    def _record(self, case: Case, side: str, measure: Callable[[], float]) -> None:
        result = self.result_of(case)
        result.seconds.pop(side, None)
        result.errors.pop(side, None)
        try:
            seconds = measure()
            if not seconds > 0:
                raise BenchError("it took no time that could be measured")
            result.seconds[side] = seconds
        except Exception as error:  # Whatever it is, the other cases are still worth their time.
            is_expected = isinstance(error, BenchError | OSError)
            result.errors[side] = str(error) if is_expected else repr(error)
            self.has_failures = True
        if self._path:
            self._report.save(self._path)
        remark = result.errors.get(side, result.note if side == OURS else "")
        self._say(f"{case.row} {case.work}: {side} {figure(result, side)}. {remark}".rstrip())

    def _say(self, text: str) -> None:
        print(f"[{time.monotonic() - self._started:4.0f} s] {text}", flush=True)
