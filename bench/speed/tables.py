"""Results as text."""

from collections.abc import Sequence

from speed.floors import Ceilings
from speed.results import FLOOR, OURS, Report, Result

HEADINGS = ("Row", "Work", "Sailfin", "Floor", "Of floor", "Peers (our speed)", "Target", "Holds")


def describe_ceilings(ceilings: Ceilings) -> str:
    bandwidth, rate = ceilings.bytes_per_second / 1e12, ceilings.flops_per_second / 1e12
    text = f"Ceilings: {bandwidth:.2f} TB/s and {rate:.0f} TFLOP/s"
    if fp8_rate := ceilings.fp8_flops_per_second:
        text += f", or {fp8_rate / 1e12:,.0f} in FP8"
    return text


def describe_setting(report: Report) -> str:
    """The card, the ceilings and the peers' versions."""
    facts = [report.device, *([describe_ceilings(report.ceilings)] if report.ceilings else [])]
    for ceilings in filter(None, dict.fromkeys(result.ceilings for result in report.results)):
        rows = dict.fromkeys(each.row for each in report.results if each.ceilings == ceilings)
        facts.append(f"{describe_ceilings(ceilings)}, for {', '.join(rows)}")
    facts += [f"{package} {version}" for package, version in report.versions.items()]
    return ". ".join(facts) + "."


def figure(result: Result, side: str) -> str:
    if side in result.seconds:
        return result.unit.show(result.seconds[side])
    return "failed" if side in result.errors else ""


def cells(result: Result) -> list[str]:
    peers = []
    for peer in [*result.peers, *sorted(result.errors.keys() - {OURS, FLOOR})]:
        speed = result.speed(OURS, peer)
        peers.append(f"{peer} {figure(result, peer)}" + (f" ({speed:.2f} ×)" if speed else ""))
    share = result.speed(OURS, FLOOR)
    verdict = {True: "yes", False: "no", None: "unknown"}[result.holds] if result.targets else ""
    return [
        result.row,
        result.work,
        figure(result, OURS),
        figure(result, FLOOR),
        f"{share:.1%}" if share else "",
        "; ".join(peers),
        " and ".join(map(str, result.targets)),
        verdict,
    ]


def aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def plain_table(results: list[Result]) -> str:
    return aligned([HEADINGS, *map(cells, results)])


def markdown_table(results: list[Result]) -> str:
    lines = [HEADINGS, ["---"] * len(HEADINGS), *map(cells, results)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
