"""DistilGPT2 from `transformers`, through `extract` and under `jax.jit`, against eager torch.

It needs the extra `transformers`, and downloads 350 MB the first time: `make distilgpt2`.
"""

import sys
import time

import jax
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import loopwise.torch

NAME = "distilbert/distilgpt2"
PROMPT = (
    "A planet moves along an ellipse, with the Sun at one focus. To find where it is at a given "
    "time, an astronomer solves Kepler's equation, which has no closed form. So she makes a guess, "
    "corrects it, and does that again until the answer stops changing. The planet that is nearest "
    "to the Sun is called"
)


def seconds(run, repeats=7):
    """The median, once the other library's threads have stopped spinning."""
    time.sleep(0.5)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def main():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME).eval()
    tokens = np.array([tokenizer.encode(PROMPT)])

    params, apply = loopwise.torch.extract(model)
    params = jax.device_put(params)
    compiled = jax.jit(lambda params, tokens: apply(params, tokens).logits)

    @torch.no_grad()
    def eager():
        return model(torch.from_numpy(tokens)).logits

    start = time.perf_counter()
    logits = np.asarray(compiled(params, tokens))
    print(f"{tokens.size} tokens; tracing and compiling took {time.perf_counter() - start:.1f} s")
    error = np.abs(logits - eager().numpy()).max()
    print(f"next word: {tokenizer.decode(logits[0, -1].argmax())!r}")
    print(f"largest difference from torch's logits: {error:.1e}")

    theirs, ours = seconds(eager), seconds(lambda: compiled(params, tokens).block_until_ready())
    print(f"eager torch {theirs * 1e3:.0f} ms, jax.jit {ours * 1e3:.0f} ms: {ours / theirs:.2f}x")
    if not error <= 1e-3:
        sys.exit("the logits differ")


if __name__ == "__main__":
    main()
