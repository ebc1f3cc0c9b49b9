"""Checks that a bad request gets a 4xx, and that the server still serves afterwards."""

from functools import partial

from dayzero.checks.chat import Reply
from dayzero.checks.dialogue import Check, Dialogue, Judge, user
from dayzero.checks.verdicts import CannotCheck, NoAnswer, ServingFault, Skip, Verdict
from dayzero.load.words import WORDS, draw
from dayzero.media.parts import media_part
from dayzero.media.pictures import bordered, colour_video, png

BRIEF = 4
"""Output tokens of a request whose answer does not matter."""
NORMAL = "Say hello."


def _check_and_recover(bad_request: Judge, dialogue: Dialogue) -> str:
    """Judge the bad request, and then require that a normal request succeeds."""
    outcome: type[Verdict] | None = None
    try:
        detail = bad_request(dialogue)
    except (ServingFault, Skip, NoAnswer) as verdict:
        if not dialogue.replies:
            raise
        outcome, detail = type(verdict), str(verdict)
    dialogue.shown = dialogue.replies[0]
    try:
        reply = dialogue.served(dialogue.send(user(NORMAL), max_tokens=BRIEF))
        if not (reply.chunks or reply.completion_tokens):
            raise ServingFault("it gave no output")
    except Verdict as verdict:
        # If neither request was answered, the server may have been gone before.
        outcome = NoAnswer if outcome is NoAnswer else ServingFault
        raise outcome(f"{detail}; then a normal request failed: {verdict}") from None
    detail += "; a normal request then succeeded"
    if outcome:
        raise Skip(detail) if outcome is Skip else ServingFault(detail)
    return detail


def _expect_refusal(dialogue: Dialogue, reply: Reply, what: str) -> str:
    if reply.status == 200:
        how = f"gave {dialogue.shorten(reply.breach, 200)}" if reply.breach else "was accepted with HTTP 200"
        raise ServingFault(f"{what} {how}; expected 4xx")
    if not 400 <= (reply.status or 0) < 500:
        raise ServingFault(f"expected 4xx for {what}, got {dialogue.refusal(reply)}")
    return f"refused with {dialogue.refusal(reply)}"


def corrupt_image(dialogue: Dialogue) -> str:
    return _corrupt(dialogue, "image/png", png(bordered("blue", 224)))


def corrupt_video(dialogue: Dialogue) -> str:
    return _corrupt(dialogue, "video/mp4", colour_video(("blue", "yellow", "red"), 224, frames=8))


def _corrupt(dialogue: Dialogue, media_type: str, valid: bytes) -> str:
    """Send a corrupt image or video. A 4xx counts only if the same request with valid media is served."""
    kind = media_type.partition("/")[0]

    def send(data: bytes) -> Reply:
        message = user(f"Describe this {kind}.", [media_part(data, media_type)])
        return dialogue.send(message, max_tokens=BRIEF)

    # The format's signature and then other bytes, so that the decoder is what must refuse it.
    reply = send(valid[:16] + bytes(range(256)))
    if reply.status != 200 and (control := send(valid)).status != 200:
        if 400 <= (reply.status or 0) < 500:
            raise Skip(f"this server takes no {kind}: a sound one gets {dialogue.refusal(control)}")
        raise ServingFault(
            f"expected 4xx for a corrupt {kind}, got {dialogue.refusal(reply)} "
            f"(this server takes no {kind}: a sound one gets HTTP {control.status})"
        )
    return _expect_refusal(dialogue, reply, f"a corrupt {kind}")


def overlong_prompt(dialogue: Dialogue) -> str:
    context = dialogue.endpoint.context
    if not context:
        raise Skip("the server does not list its context length; state `context:` for this deployment")
    words = context + context // 8 + 64  # a word is a token or more
    reply = dialogue.send(user(" ".join(draw(WORDS, words, "overlong"))), max_tokens=BRIEF)
    if reply.status == 200 and not reply.breach:
        if (reply.prompt_tokens or 0) >= words:
            raise CannotCheck(
                f"the server read all {reply.prompt_tokens:,} tokens, so its context is over {context:,}; "
                "correct `context:` for this deployment"
            )
        read = f"silently cut to {reply.prompt_tokens:,} tokens" if reply.prompt_tokens else "accepted"
        raise ServingFault(f"a prompt of {words:,} words was {read}; expected 4xx at context {context:,}")
    return _expect_refusal(dialogue, reply, f"a prompt of {words:,} words")


def bad_parameter(dialogue: Dialogue) -> str:
    # A text is sent instead of a number out of range, because some engines accept a negative temperature.
    reply = dialogue.send(user(NORMAL), max_tokens=BRIEF, temperature="hot")
    return _expect_refusal(dialogue, reply, 'temperature "hot"')


def disconnect(dialogue: Dialogue) -> str:
    prompt = "Write a long story about a lighthouse."
    limit = min(256, (dialogue.endpoint.context or 1024) // 4)
    reply = dialogue.served(dialogue.send(user(prompt), stream=True, hang_up=True, max_tokens=limit))
    if reply.finish or not reply.chunks:
        raise Skip("the reply was complete before the client could hang up")
    return "hung up after the first chunk"


_BAD_REQUESTS = (corrupt_image, corrupt_video, overlong_prompt, bad_parameter, disconnect)
CHECKS = tuple(Check(judge.__name__, partial(_check_and_recover, judge)) for judge in _BAD_REQUESTS)
