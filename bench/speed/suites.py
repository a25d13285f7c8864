"""All the rows. A new family is a module with a function `cases`, and a line here."""

from speed import (
    agent_rows,
    attention_rows,
    context_rows,
    delta_net_rows,
    embedding_rows,
    hybrid_rows,
    image_rows,
    latent_rows,
    load_rows,
    lora_rows,
    moe_rows,
    overlap_rows,
    quantized_rows,
    small_step_rows,
    sparse_rows,
    speculation_rows,
    start_rows,
    steady_rows,
    step_rows,
    turn_rows,
    window_rows,
)
from speed.case import Case
from speed.shape import Shape


def all_cases(shape: Shape, scale: float) -> list[Case]:
    cases = [
        *attention_rows.cases(shape),
        *agent_rows.cases(shape, scale),
        *context_rows.cases(shape, scale),
        *delta_net_rows.cases(),
        *embedding_rows.cases(shape, scale),
        *steady_rows.cases(shape),
        *step_rows.cases(shape),
        *latent_rows.cases(),
        *load_rows.cases(shape, scale),
        *lora_rows.cases(shape, scale),
        *quantized_rows.cases(shape, scale),
        *hybrid_rows.cases(shape, scale),
        *image_rows.cases(shape, scale),
        *moe_rows.cases(shape),
        *overlap_rows.cases(shape),
        *sparse_rows.cases(shape),
        *speculation_rows.cases(shape, scale),
        *start_rows.cases(shape),
        *small_step_rows.cases(shape, scale),
        *turn_rows.cases(scale),
        *window_rows.cases(shape),
    ]
    return sorted(cases, key=lambda case: case.row)


def select(cases: list[Case], names: list[str]) -> list[Case]:
    """In the order of the names. A letter stands for all its rows, and no name for every row."""
    chosen: list[Case] = []
    for name in names:
        matches = [case for case in cases if name.upper() in (case.row, case.row[0])]
        if not matches:
            rows = " ".join(dict.fromkeys(case.row for case in cases))
            raise ValueError(f"there is no row '{name}'; there are {rows}")
        chosen += [case for case in matches if case not in chosen]
    return chosen or cases
