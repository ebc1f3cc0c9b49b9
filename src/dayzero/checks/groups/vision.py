"""The groups `images` and `video`. Their media are generated."""

from collections.abc import Callable, Sequence
from functools import partial

from PIL.Image import Image

from dayzero.checks.dialogue import Check, Dialogue
from dayzero.media import pictures
from dayzero.media.answers import names_colours
from dayzero.media.parts import ContentPart, media_part
from dayzero.media.samples import MANY_IMAGES, ONE_IMAGE
from dayzero.study.check_settings import Expect

PRICES = {"Tea": 4.25, "Bread": 6.5, "Cheese": 12.9}
BARS = {"North": 64, "East": 173, "South": 118}
# Not red, green, blue, which a model would guess without seeing anything.
VIDEO_COLOURS = ("blue", "yellow", "red")


def _number_in(name: str, draw: Callable[[], Image], question: str, number: float) -> Check:
    prompt = f"{question} Reply with the number only."
    return Check(name, Dialogue.grade, prompt, Expect(number=number), media=lambda: _parts(draw()))


def _colours_of(name: str, paint: Callable[[str], Image], *colours: str) -> Check:
    prompt = ONE_IMAGE if len(colours) == 1 else MANY_IMAGES
    return Check(name, partial(_names, colours), prompt, media=lambda: _parts(*map(paint, colours)))


def _parts(*images: Image) -> list[ContentPart]:
    return [media_part(pictures.png(image)) for image in images]


def _names(colours: Sequence[str], dialogue: Dialogue) -> str:
    """The answer must name the colours, unless a retest states another."""
    if dialogue.check.expect:
        return dialogue.grade()
    reply = dialogue.ask()
    return dialogue.settle(reply, names_colours(dialogue.answer(reply), colours), ", ".join(colours))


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
VIDEO = Check(
    "colour_order",
    partial(_names, VIDEO_COLOURS),
    "Name the three main colours of this video in the order shown.",
    media=lambda: [media_part(pictures.colour_video(VIDEO_COLOURS), "video/mp4")],
)
