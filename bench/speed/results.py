"""What was measured, whether it meets its targets, and the JSON file that keeps it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from speed.floors import Ceilings

OURS = "Sailfin"
FLOOR = "floor"
TIME_LIMIT = "time limit"


@dataclass(frozen=True)
class Unit:
    """Times are kept in seconds, and shown as `amount` × seconds, or `amount` ÷ seconds."""

    name: str
    amount: float
    is_rate: bool = False

    def show(self, seconds: float) -> str:
        value = self.amount / seconds if self.is_rate else self.amount * seconds
        decimals = 0 if value >= 100 else 1 if value >= 10 else 2
        return f"{value:,.{decimals}f} {self.name}"


SECONDS = Unit("s", 1)
MILLISECONDS = Unit("ms", 1e3)
MICROSECONDS = Unit("µs", 1e6)


@dataclass(frozen=True)
class Target:
    """At least `value` times the speed of the floor or of a peer, or at most `value` seconds."""

    value: float
    against: str = FLOOR

    def __str__(self) -> str:
        if self.against == TIME_LIMIT:
            return f"{self.value:g} s" if self.value >= 1 else f"{self.value * 1e3:g} ms"
        return f"{self.value:.0%}" if self.against == FLOOR else f"{self.value:g} × {self.against}"


@dataclass
class Result:
    row: str
    work: str
    unit: Unit
    targets: list[Target]
    # Both are keyed by OURS, FLOOR or a peer's name.
    seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    note: str = ""
    # Those of its floor, if they are not the report's.
    ceilings: Ceilings | None = None

    @property
    def peers(self) -> list[str]:
        """Fastest first."""
        return sorted(self.seconds.keys() - {OURS, FLOOR}, key=self.seconds.__getitem__)

    def speed(self, side: str, against: str) -> float | None:
        if side not in self.seconds or against not in self.seconds:
            return None
        return self.seconds[against] / self.seconds[side]

    def meets(self, target: Target) -> bool | None:
        if target.against == TIME_LIMIT:
            return self.seconds[OURS] <= target.value if OURS in self.seconds else None
        speed = self.speed(OURS, target.against)
        return None if speed is None else speed >= target.value

    @property
    def holds(self) -> bool | None:
        """None if there is no target, or if a missing figure could still decide it."""
        verdicts = [self.meets(target) for target in self.targets]
        if False in verdicts:
            return False
        return True if verdicts and all(verdicts) else None


@dataclass
class Report:
    device: str
    shape: dict[str, int]
    # Those of the first run. A run that is merged in leaves them to the rows that it skips.
    ceilings: Ceilings | None = None
    versions: dict[str, str] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)

    def entry(self, blank: Result) -> Result:
        """The result of the same work, which is `blank` unless there was one."""
        for result in self.results:
            if (result.row, result.work) == (blank.row, blank.work):
                result.targets = blank.targets
                return result
        self.results.append(blank)
        return blank

    def save(self, path: Path) -> None:
        record = asdict(self)
        for fields, result in zip(record["results"], self.results, strict=True):
            fields["holds"] = result.holds
            if not result.ceilings:
                del fields["ceilings"]
        # By way of a rename, so that a killed run leaves a whole file.
        draft = path.with_name(path.name + ".new")
        draft.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", "utf-8")
        draft.replace(path)

    @staticmethod
    def load(path: Path) -> "Report":
        try:
            record = json.loads(path.read_text("utf-8"))
            ceilings = record["ceilings"] and Ceilings(**record["ceilings"])
            results = [_read_result(fields) for fields in record["results"]]
            return Report(record["device"], record["shape"], ceilings, record["versions"], results)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a file of results: {error!r}") from error


def _read_result(fields: dict[str, Any]) -> Result:
    del fields["holds"]
    if "ceilings" in fields:
        fields["ceilings"] = Ceilings(**fields["ceilings"])
    targets = [Target(**target) for target in fields["targets"]]
    return Result(**{**fields, "unit": Unit(**fields["unit"]), "targets": targets})
