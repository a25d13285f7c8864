"""Loaded by Schemathesis, in its own environment."""

import schemathesis

MOST_CHOICES = 65536
QUICK_CHOICES = 3


@schemathesis.hook
def before_call(context, case, kwargs):
    """Thousands of choices are valid, but take a CPU minutes."""
    if not isinstance(case.body, dict):
        return
    for fields in (case.body, case.body.get("sampling_params")):
        count = fields.get("n") if isinstance(fields, dict) else None
        if isinstance(count, int) and QUICK_CHOICES < count <= MOST_CHOICES:
            fields["n"] = QUICK_CHOICES
