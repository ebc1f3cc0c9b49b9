"""Where a model's weights come from."""

from typing import Literal, Self

from pydantic import model_validator

from dayzero.study.fields import Names, Strict


class Model(Strict):
    repo: str | None = None
    revision: str | None = None
    hub: Literal["huggingface", "modelscope"] = "huggingface"
    endpoint: str | None = None
    include: Names = ()
    path: str | None = None
    gguf: Literal["F32", "F16", "Q8_0"] | None = None
    """Convert to this GGUF type; $MODEL is then the converted file."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.repo is None) == (self.path is None):
            raise ValueError("give either repo (on a hub) or path (a local folder or file)")
        return self
