"""Compares the logprobs that a server gave with those of transformers."""

import contextlib
import random
from dataclasses import dataclass

import torch
import transformers

FLOAT32_TOLERANCE = 0.001
# Of the error that transformers makes in the same 16-bit type.
ALLOWED_ERROR_RATIO = 2
# Of the largest limit. Two runs that err alike have nearly the same mean, but each one's largest
# error is a single draw from the tail.
ALLOWED_PEAK_RATIO = 2
ALTERNATIVES = 5


@dataclass
class Scored:
    """A sequence, and for each of its last tokens the logprobs of some candidates, by their id."""

    tokens: list
    prompt_length: int
    logprobs: list

    def positions(self):
        """For each logprob, the position of the token that it is a candidate for."""
        first = len(self.tokens) - len(self.logprobs)
        return [position for position, row in enumerate(self.logprobs, first) for _ in row]

    def decoded(self):
        """For each logprob, whether it came from a decode step. The first new token's do not."""
        return [position > self.prompt_length for position in self.positions()]


def random_prompts(seed, lengths, vocab_size):
    generator = random.Random(seed)
    return [[generator.randrange(vocab_size) for _ in range(length)] for length in lengths]


def token_id(name):
    return int(name.removeprefix("token_id:"))


def complete(server, prompts, new_tokens, echo=True, **sampling):
    """Samples all the prompts in one request. Returns a Scored for each, and the usage."""
    reply = server.post(
        "/v1/completions",
        prompt=prompts,
        max_tokens=new_tokens,
        ignore_eos=True,
        **{"temperature": 1, "seed": 1, **sampling},
        echo=echo,
        logprobs=ALTERNATIVES,
        return_tokens_as_token_ids=True,
    )
    results = []
    asked = [prompt for prompt in prompts for _ in range(sampling.get("n", 1))]
    for prompt, choice in zip(asked, reply["choices"], strict=True):
        given = choice["logprobs"]
        rows = zip(given["tokens"], given["token_logprobs"], given["top_logprobs"], strict=True)
        logprobs = [
            {token_id(name): value for name, value in [*top.items(), (token, logprob)]}
            for token, logprob, top in list(rows)[1 if echo else 0 :]
        ]
        tokens = ([] if echo else prompt) + [token_id(name) for name in given["tokens"]]
        assert tokens[: len(prompt)] == prompt
        assert len(tokens) == len(prompt) + new_tokens
        results.append(Scored(tokens, len(prompt), logprobs))
    return results, reply["usage"]


class WideProducts(torch.overrides.TorchFunctionMode):
    """Sums a 16-bit linear layer in float32 and rounds once, as torch's own kernels do.

    On a CPU without 16-bit instructions, those take minutes for the real model.
    """

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.linear and args[0].is_cpu:
            wide = [None if tensor is None else tensor.float() for tensor in args]
            return function(*wide).to(args[0].dtype)
        return function(*args, **(kwargs or {}))


class Reference:
    """transformers' model of a folder, in float32 and in `dtype`."""

    def __init__(self, folder, dtype, device="cpu", kind=transformers.AutoModelForCausalLM):
        self.dtype = dtype
        load = kind.from_pretrained
        self.models = {
            # Only the eager experts are linear layers, as WideProducts needs them.
            name: load(folder, dtype=name, experts_implementation="eager").to(device)
            for name in {"float32", dtype}
        }

    def check(self, sequences, narrow_mode=None, rounding=None):
        """Checks prefill and decode apart, so that neither can hide behind the other, and then
        the largest error, so that one wrong position cannot hide in a mean.

        `narrow_mode` is for the 16-bit model alone, and sees its products before they are widened.
        `rounding` is a mode for both models, which rounds to FP8 what the server does.
        """
        served = [value for s in sequences for row in s.logprobs for value in row.values()]
        with rounding or contextlib.nullcontext():
            exact = self._logprobs("float32", sequences)
            limits = self._limits(sequences, exact, narrow_mode)
        errors = (torch.tensor(served) - exact).abs()

        decoded = torch.tensor([flag for sequence in sequences for flag in sequence.decoded()])
        for phase, chosen in (("prefill", ~decoded), ("decode", decoded)):
            assert chosen.any(), f"no logprob came from {phase}"
            error, limit = errors[chosen].mean(), limits[chosen].mean()
            report = f"{phase} in {self.dtype}: mean error {error:.2e}, limit {limit:.2e}"
            print(report)
            assert error < limit, report

        error, limit = errors.max(), ALLOWED_PEAK_RATIO * limits.max()
        if rounding and self.dtype == "float32":
            # A last bit can tip a value to the next code, which the limits of 16 bits take in but
            # the fixed one does not. A few such values do less than rounding all of them.
            limit = max(limit, (self._logprobs("float32", sequences) - exact).abs().max())
        places = [(i, position) for i, s in enumerate(sequences) for position in s.positions()]
        sequence, position = places[errors.argmax()]
        report = (
            f"position {position} of sequence {sequence} in {self.dtype}: "
            f"largest error {error:.2e}, limit {limit:.2e}"
        )
        print(report)
        assert error < limit, report

    def further_inputs(self, sequence):
        """What the model takes beside the tokens."""
        return {}

    def _limits(self, sequences, exact, narrow_mode):
        if self.dtype == "float32":
            return torch.full_like(exact, FLOAT32_TOLERANCE)
        with WideProducts(), narrow_mode or contextlib.nullcontext():
            return ALLOWED_ERROR_RATIO * (self._logprobs(self.dtype, sequences) - exact).abs()

    @torch.inference_mode()
    def _logprobs(self, dtype, sequences):
        model = self.models[dtype]
        values = []
        for sequence in sequences:
            tokens = torch.tensor([sequence.tokens[:-1]], device=model.device)
            inputs = self.further_inputs(sequence)
            output = model(tokens, **inputs, logits_to_keep=len(sequence.logprobs), use_cache=False)
            logprobs = output.logits[0].float().log_softmax(-1)
            places = [(i, token) for i, row in enumerate(sequence.logprobs) for token in row]
            values.append(logprobs[tuple(torch.tensor(places).T)].cpu())
        return torch.cat(values)
