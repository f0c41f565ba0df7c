"""A report that a release stored, against today's."""

import pytest


def require_within(old, new, where):
    """Each old value is still there. A later release may add keys and columns."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), where
        for key, value in old.items():
            require_within(value, new[key], f"{where}/{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for index, value in enumerate(old):
            require_within(value, new[index], f"{where}/{index}")
    elif isinstance(old, float):
        assert new == pytest.approx(old, rel=1e-9), where
    else:
        assert new == old, where
