"""A small function, run on inputs that the model has not seen."""

from itertools import accumulate

from dayzero.checks import grading
from dayzero.checks.dialogue import Check, Dialogue
from dayzero.checks.verdicts import WrongAnswer

NAME = "running_max"
INPUTS: list[list[int]] = [[3, 1, 4, 1, 5, 2], [], [7], [-5, -9, -2, -3], [2, 2, 1], [0, 8, 3, 9]]
PROMPT = (
    f"Write a Python function {NAME}(values). It takes a list of integers, which may be empty, and returns a "
    "new list in which each item is the largest value so far. It must not change its argument. "
    "Give only that function, with no imports, tests or explanation."
)


def function(dialogue: Dialogue) -> str:
    source = grading.unfenced(dialogue.answer(dialogue.ask()))
    calls = dialogue.run_code(source, NAME, INPUTS)
    for given, (returned, afterwards) in zip(INPUTS, calls, strict=True):
        wanted = list(accumulate(given, max))
        if not grading.same_json(returned, wanted):
            raise WrongAnswer(
                f"{NAME}({given}) returned {dialogue.shorten(repr(returned), 80)}, not {wanted}"
            )
        if afterwards != given:
            raise WrongAnswer(f"{NAME}({given}) changed its argument")
    return f"right on all {len(INPUTS)} inputs"


CHECKS = (Check("function", function, PROMPT),)
