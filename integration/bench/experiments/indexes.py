"""Work that grows with the index: many tensors, and a large vocabulary."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import gguf
import numpy as np

from bench import access, models, mounts, servers
from bench.libraries import finish_gguf
from bench.measure import Stopwatch, contest
from bench.results import Experiment, Row, cost, speeds
from bench.workspace import Workspace

TOKENS_KEY = "tokenizer.ggml.tokens"


def small_tensors(space: Workspace) -> Iterator[Row]:
    model = models.small(space, 50_000)
    trials = {
        "ztfs": servers.trial(space, model, servers.ztfs),
        "squashfuse_ll": servers.trial(space, model, servers.squashfuse),
        "a tenth as many": servers.trial(space, models.small(space, 5_000), servers.ztfs),
    }
    seconds = contest(space, trials, warm_up=False)
    yield from speeds(seconds, model.size, {"squashfuse_ll": "≥ 2"})
    yield cost(seconds, "ztfs", "a tenth as many", "≤ 12")


def mount_and_list(space: Workspace) -> Iterator[Row]:
    def listing(model: models.Model) -> float:
        source = model.source(space)
        with ExitStack() as stack, Stopwatch() as watch:
            names = os.listdir(stack.enter_context(mounts.ztfs(space, source)))
        if {f"{tensor.name}.bin" for tensor in model.tensors} - set(names):
            raise AssertionError(f"the listing of {source} lacks tensors")
        return watch.seconds

    trials = {f"{count:,}": partial(listing, models.small(space, count)) for count in (50_000, 5_000)}
    yield cost(contest(space, trials), "50,000", "5,000", "≤ 12")


def vocabulary(space: Workspace) -> Iterator[Row]:
    tokens = [f"▁tok{i}" for i in range(space.scaled(256_000))]

    def write(path: Path) -> None:
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_token_list(tokens)
        writer.add_token_scores([-float(i) for i in range(len(tokens))])
        writer.add_token_types([gguf.TokenType.NORMAL.value] * len(tokens))
        writer.add_tensor("output_norm.weight", np.ones(2048, np.float32))
        finish_gguf(writer)

    def check(got: object) -> None:
        if got != tokens:
            raise AssertionError(f"the tokens of {container} differ from their source")

    def mount() -> float:
        with ExitStack() as stack:
            with Stopwatch() as watch:
                root = stack.enter_context(mounts.ztfs(space, container))
            check(json.loads((root / "__metadata__.json").read_bytes())["metadata"][TOKENS_KEY])
        return watch.seconds

    @cache  # One run has to do: it takes many seconds.
    def library() -> float:
        with Stopwatch() as watch:
            reader = gguf.GGUFReader(container)
        check(reader.fields[TOKENS_KEY].contents())
        return watch.seconds

    container = space.cached("vocabulary.gguf", write)
    access.warm(container)
    seconds = contest(space, {"ztfs": mount, "gguf-py": library}, warm_up=False)
    yield cost(seconds, "gguf-py", "ztfs", "≥ 20")
    yield Row("seconds to mount", seconds["ztfs"], "< 0.5")


EXPERIMENTS: dict[str, Experiment] = {
    "read/50000-tensors": small_tensors,
    "tenfold/tensors/mount-and-list": mount_and_list,
    "mount/256000-tokens": vocabulary,
}
