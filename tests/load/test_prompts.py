"""What is sent, and how the server's cache is kept out of the numbers."""

import pytest
from load.scripted_stream import case_of, codes
from tokenizers import Tokenizer

from dayzero.errors import DayzeroError
from dayzero.load.words import WORDS, draw, vocabulary
from dayzero.records.notes import note


class Caching:
    """A script with a prefix cache."""

    def __init__(self, *, reports=True):
        self.seen, self.reports, self.tokens, self.hits = [], reports, 0, 0

    def __call__(self, call):
        cached = max((_common(call.prompt, other) for other in self.seen), default=0)
        self.seen.append(call.prompt)
        self.tokens, self.hits = self.tokens + len(call.prompt), self.hits + cached
        call.answer(cached=cached if self.reports else None)

    def reset(self):
        self.seen.clear()
        return {"success": True}

    def page(self):
        return (
            f'vllm:prompt_tokens_total{{engine="0",model_name="m"}} {self.tokens}.0\n'
            f'vllm:prefix_cache_hits_total{{engine="0",model_name="m"}} {self.hits}.0\n'
        )


def _common(one, other):
    return next((at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), len(one))


@pytest.mark.parametrize("tokens", [1, 2, 7, 128, 5000])
def test_text_has_the_exact_length(tokenizer_file, tokens):
    text = vocabulary(tokenizer_file).fit(" ".join(draw(WORDS, tokens, seed=tokens)), tokens)
    assert len(Tokenizer.from_file(tokenizer_file).encode(text).ids) == tokens
    assert text == text.strip()


def test_prompts_differ_from_their_first_token_and_are_the_same_for_every_deployment(serve, run):
    one, other, case = serve(), serve(), case_of(requests={4: 40})
    digests = [run(one, case, round=number).prompts_sha256 for number in (1, 2, 3)]
    assert len({call.prompt[0] for call in one.calls}) == len(one.calls) == 132
    assert run(other, case, endpoint={"engine": "llama.cpp"}).prompts_sha256 == digests[0]
    assert sorted(call.prompt for call in other.calls) == sorted(call.prompt for call in one.calls[:44])
    digests.append(run(other, case, seed=1).prompts_sha256)
    digests.append(run(other, case.model_copy(update={"name": "another"})).prompts_sha256)
    assert len(set(digests)) == 5


def test_ids_are_of_ordinary_words(serve, run, tokenizer_file):
    server = serve()
    assert run(server, endpoint={"tokenizer": tokenizer_file}).valid
    text = Tokenizer.from_file(tokenizer_file).decode(server.calls[0].prompt)
    assert text.isascii() and text.replace(" ", "").isalpha()


def test_a_million_tokens(serve, run):
    record = run(serve(), case_of(input_tokens="1M", requests={1: 1}, warmups=0))
    assert record.valid and record.metrics["total_input_tokens"] == 1 << 20


@pytest.mark.parametrize("api", ["completions", "chat"])
def test_text_leaves_room_for_what_the_server_adds(serve, run, tokenizer_file, api):
    count = vocabulary(tokenizer_file).count
    server = serve(lambda call: call.answer(prompt_tokens=count(call.prompt) + 30, cached=30))
    record = run(
        server, case_of(api=api, input_tokens=50), prompts="text", endpoint={"tokenizer": tokenizer_file}
    )
    assert record.valid and record.metrics["total_input_tokens"] == 150


def test_a_template_longer_than_the_prompt(serve, run):
    record = run(serve(lambda call: call.answer(prompt_tokens=50)), case_of(api="chat"))
    assert record.problems[0] == note("template_too_long", added=34)


def test_a_server_that_refuses_ids_gets_text_unless_ids_were_asked_for(serve, run):
    server = serve(lambda call: call.answer() if isinstance(call.prompt, str) else call.reply(400, "no ids"))
    record = run(server)
    assert record.valid and record.prompts == "text" and record.caveats[0].code == "ids_refused"
    assert set(server.calls[-1].prompt.split()) <= set(WORDS)
    assert "no ids" in run(server, prompts="ids").problems[0].values["said"]
    assert run(server, case_of(prompts="text"), prompts="ids").valid
    # The client gives such a warm-up up, and leaves some of its requests unsent.
    assert run(server, case_of(warmups=40)).has("ids_refused")


def test_every_sampling_parameter_is_sent_and_recorded(serve, run):
    server, case = serve(), case_of(extra_body={"top_k": 1, "ignore_eos": None})
    record = run(server, case, endpoint={"engine": "vllm", "extra_body": {"top_k": 5, "own": [1]}})
    assert server.calls[-1].body == record.request | {"prompt": server.calls[-1].prompt}
    assert (
        record.request.items() >= {"temperature": 0, "top_p": 1, "repetition_penalty": 1, "top_k": 1}.items()
    )
    assert record.request["own"] == [1] and "ignore_eos" not in record.request
    assert run(server).request["ignore_eos"] is True
    with pytest.raises(DayzeroError, match="sets prompt"):
        run(server, case_of(extra_body={"prompt": "mine"}))


def test_a_shared_prefix_is_expected_and_its_ratio_reported(serve, run):
    case = case_of(input_tokens=100, shared_prefix="90%")
    server = serve(Caching())
    for number in (1, 2):
        record = run(server, case, round=number)
        assert (record.valid, record.caveats, record.metrics["cached_ratio"]) == (True, [], 0.9)
    record = run(serve(lambda call: call.answer(cached=0)), case)
    assert record.valid and record.caveats == [note("hits_below_ideal", cached=0, ideal=0.9)]


@pytest.mark.parametrize(("cached", "valid"), [(1, True), (8, True), (9, False)])
def test_over_half_a_prompt_cached_invalidates(serve, run, cached, valid):
    record = run(serve(lambda call: call.answer(cached=cached if call.number == 2 else 0)))
    assert record.valid == valid
    assert record.problems == ([] if valid else [note("unexpected_hits", cached=9 / 48, ideal=0)])


def test_unreported_hits_are_a_caveat(serve, run):
    record = run(serve())
    assert record.valid and codes(record.caveats) == ["hits_unreported"]


def test_hits_are_read_from_the_servers_counters_where_replies_lack_them(serve, run):
    cache = Caching(reports=False)
    server = serve(cache, routes={"/metrics": cache.page})
    first, replayed = (run(server, endpoint={"engine": "vllm"}) for _ in range(2))
    assert (first.valid, first.caveats, first.metrics["cached_ratio"]) == (True, [], 0)
    assert replayed.valid and replayed.seed != first.seed and replayed.metrics["cached_ratio"] < 0.1
    unwarmed = [run(server, case_of(warmups=0), endpoint={"engine": "vllm"}, seed=7) for _ in range(2)]
    assert unwarmed[1].problems == [note("all_cached", cached=1, ideal=0)]


def test_a_repeat_resets_the_cache_and_keeps_its_prompts(serve, run):
    cache = Caching()
    server = serve(cache, routes={"/reset_prefix_cache": cache.reset})
    first, again = (run(server, endpoint={"engine": "vllm"}, repeat=repeat) for repeat in (0, 1))
    assert again.valid and again.prompts_sha256 == first.prompts_sha256


@pytest.mark.parametrize("routes", [{}, {"/reset_prefix_cache": lambda: {"success": False}}])
def test_a_repeat_takes_a_fresh_recorded_seed_when_the_reset_fails(serve, run, routes):
    cache = Caching(reports=False)
    server = serve(cache, routes=routes)
    first, again = (run(server, endpoint={"engine": "vllm"}, repeat=repeat) for repeat in (0, 1))
    assert cache.hits <= 4 and again.prompts_sha256 != first.prompts_sha256
    assert run(serve(), seed=again.seed).prompts_sha256 == again.prompts_sha256


def test_a_warm_up_that_finds_a_warm_cache_changes_the_seed(serve, run):
    server = serve(Caching())
    first, again = run(server), run(server)
    assert again.valid and again.seed != first.seed and again.caveats[0].code == "warmup_was_cached"
