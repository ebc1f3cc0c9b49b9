"""A script for a server with a prefix cache that has no pages and forgets nothing."""

import json
import threading


def tokens_of(call):
    """Token ids, or a token for each word and for each role."""
    if not call.chat:
        return call.prompt.split() if isinstance(call.prompt, str) else call.prompt
    return [
        word for message in call.body["messages"] for word in [message["role"], *message["content"].split()]
    ]


def common_length(one, other):
    pairs = enumerate(zip(one, other, strict=False))
    return next((place for place, (mine, theirs) in pairs if mine != theirs), min(len(one), len(other)))


class PerfectCache:
    def __init__(self):
        self.seen, self._lock = [], threading.Lock()

    def __call__(self, call):
        tokens = tokens_of(call)
        with self._lock:
            cached = max((common_length(tokens, earlier) for earlier in self.seen), default=0)
            self.seen.append([*tokens, "assistant", *["the"] * call.tokens] if call.chat else tokens)
        call.answer(prompt_tokens=len(tokens), cached=cached)


def write_trace(path, rows, block_size=16):
    """Each row has a time in milliseconds, input and output tokens, and hash ids."""
    keys = "timestamp", "input_length", "output_length", "hash_ids"
    path.write_text("".join(json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in rows))
    return {"path": str(path), "block_size": block_size, "time_unit": "ms"}
