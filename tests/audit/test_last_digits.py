"""An audit allows for another processor's rounding, and for nothing more."""

import pytest

from dayzero.publishing.last_digits import same_but_for_last_digits
from dayzero.publishing.tables import table_problems


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("a,2.3883709742058006,worse", "a,2.388370974205801,worse", True),
        ("a,1", "a,0.9999999999999999", True),
        ("a,1.2345678901234567e-05", "a,1.2345678901234569e-05", True),
        ("a,2.3883709742058006,worse", "a,2.3883709742058006,better", False),
        ("a,2.3883709742058006", "a,2.3883709842058006", False),
        ("a,2.3883709742058006", "a,-2.3883709742058006", False),
        ("a,1000000000000001", "a,1000000000000002", False),
        ("model-3.1,2", "model-3.10,2", False),
        ("a,1.5", "a,1.5,2", False),
    ],
)
def test_only_the_last_digits_of_unrounded_numbers_may_differ(one, other, same):
    assert same_but_for_last_digits(one, other) is same
    assert same_but_for_last_digits(other, one) is same


def test_one_computed_row_does_not_excuse_two_stored_rows():
    computed = "case,ratio\nc1,2.388370974205801\n"
    stored = "case,ratio\nc1,2.3883709742058006\n"
    assert not list(table_problems("t.csv", stored, computed))
    assert len(list(table_problems("t.csv", stored + "c1,2.3883709742058006\n", computed))) == 1


def test_text_that_moved_to_the_next_cell_is_a_difference():
    assert list(table_problems("t.csv", 'case,metric\n"a,b",c\n', 'case,metric\na,"b,c"\n'))
