"""The groups `images` and `video`. Their media are generated."""

from collections.abc import Callable, Sequence

from PIL.Image import Image

from dayzero.checks.dialogue import Check, Dialogue, user
from dayzero.media import pictures
from dayzero.media.answers import names_colours
from dayzero.media.parts import ContentPart, media_part
from dayzero.media.samples import MANY_IMAGES, ONE_IMAGE
from dayzero.study.check_settings import Expect

PRICES = {"Tea": 4.25, "Bread": 6.5, "Cheese": 12.9}
BARS = {"North": 64, "East": 173, "South": 118}
# Not red, green, blue, which a model would guess without seeing anything.
VIDEO_COLOURS = ("blue", "yellow", "red")


def _ask(dialogue: Dialogue, media: Sequence[ContentPart], colours: Sequence[str] = ()) -> str:
    """Ask about the media. The answer must be the check's, or if it states none, name the colours."""
    reply = dialogue.ask([user(dialogue.check.prompt, media)])
    if dialogue.check.expect:
        return dialogue.grade(reply)
    return dialogue.settle(reply, names_colours(dialogue.answer(reply), colours), ", ".join(colours))


def _number_in(name: str, draw: Callable[[], Image], question: str, number: float) -> Check:
    def judge(dialogue: Dialogue) -> str:
        return _ask(dialogue, [media_part(pictures.png(draw()))])

    return Check(name, judge, f"{question} Reply with the number only.", Expect(number=number))


def _colours_of(name: str, paint: Callable[[str], Image], *colours: str) -> Check:
    def judge(dialogue: Dialogue) -> str:
        return _ask(dialogue, [media_part(pictures.png(paint(colour))) for colour in colours], colours)

    return Check(name, judge, ONE_IMAGE if len(colours) == 1 else MANY_IMAGES)


def colour_order(dialogue: Dialogue) -> str:
    return _ask(dialogue, [media_part(pictures.colour_video(VIDEO_COLOURS), "video/mp4")], VIDEO_COLOURS)


IMAGES = (
    _number_in("count_shapes", lambda: pictures.shapes(5, 2), "How many red circles are in this image?", 5),
    _number_in("receipt", lambda: pictures.receipt(PRICES), "What is the total on this receipt?", 23.65),
    _number_in(
        "chart", lambda: pictures.chart(BARS), "What is the value of the bar for South in this chart?", 118
    ),
    _colours_of("two_images", pictures.bordered, "yellow", "green"),
    _colours_of("plain_colour", pictures.plain, "red"),
    _colours_of("bordered_colour", pictures.bordered, "red"),
)
VIDEO = (
    Check("colour_order", colour_order, "Name the three main colours of this video in the order shown."),
)
