"""Applying all remedies of `--speed_up` in turn, without the search and its proof."""

from functools import cache

import pytest

from lar.remedies.catalogue import built_in

from remedying import as_saved, working_copy

MAX_ROUNDS = 10


@cache
def remedies():
    return [kind() for kind in sorted(built_in("speed_up"), key=lambda kind: (kind.order, kind.name))]


def steps_to_fixed_point(model, input_sets=(), *, is_portable=False):
    """Yield the name of each remedy that changes the model, with the model after it."""
    copy = working_copy(model, input_sets, is_portable)
    idle, names = 0, []
    for remedy in remedies() * MAX_ROUNDS:
        idle = 0 if remedy.apply(copy) else idle + 1
        if idle == len(remedies()):
            return
        if not idle:
            names.append(remedy.name)
            yield remedy.name, as_saved(copy)
    pytest.fail(f"The remedies do not come to rest: {names}")
