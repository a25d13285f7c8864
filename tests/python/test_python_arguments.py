"""Arguments are taken as the flags are, and bad ones get an error that names them."""

import copy
import ctypes
import io

import pytest
from sailfin import LLM, SamplingParams, StructuredOutputsParams

from python.scripts import TINY_KEYWORDS

HELLO = [{"role": "user", "content": "Hello"}]


def test_the_keywords_of_other_engines_are_converted_or_named(model, capfd, tmp_path):
    (config := tmp_path / "flags.yaml").write_text("context-length: 64\nchat-template: '{{ 1 }}'")
    with LLM(
        model=model,
        tokenizer=model,
        config=config,
        dtype="half",
        disable_radix_cache=True,
        chat_template="{{ greeting }}",
        default_chat_template_kwargs={"greeting": "Hi"},
        quantization=None,
        swap_space=4,
        cpu_offload_gb=0.0,
        enable_lora=False,
        enable_tbo=False,
        allowed_local_media_path="",
        disable_log_stats=True,
        hf_token=True,
        **TINY_KEYWORDS,
    ) as llm:
        assert llm.chat(HELLO)[0].prompt == "Hi"
        assert [llm.generate([5] * 40)[0].num_cached_tokens for _ in range(2)] == [0, 0]
    log = capfd.readouterr().err
    for words in ("in float16", "The context is 64 tokens", "--swap-space changes nothing"):
        assert words in log


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_model_length": 8}, "max_model_length is not an .* did you mean max_model_len?"),
        ({"max_model": 8}, "max_model is not an argument"),
        ({"help": True}, "help is not an argument"),
        ({"max_model_len": 0}, "max_model_len must be a count"),
        ({"max_model_len": True}, "max_model_len needs a value"),
        ({"enforce_eager": "no"}, "enforce_eager must be True or False"),
        ({"seed": "x"}, "seed"),
        ({"dtype": "int3"}, "dtype is 'int3'"),
        ({"default_mm_loras": {"image": "a"}}, "default_mm_loras is not supported"),
        ({"speculative_config": {"method": "medusa"}}, 'speculative_config: method is "medusa"'),
        ({"speculative_algorithm": "EAGLE3", "speculative_num_steps": 3}, "no model is named"),
        ({"speculative_accept_threshold_acc": 0.5}, "no lossy acceptance"),
        ({"logprobs_mode": "logits"}, "logprobs_mode is 'logits'"),
        ({"tokenizer": "other/model"}, "tokenizer must be the model"),
        ({"chat_template": "{% if %}"}, "cannot read chat_template"),
    ],
)
def test_a_bad_keyword_is_refused_before_the_model_is_looked_for(keywords, message):
    with pytest.raises(ValueError, match=message):
        LLM("/no/such/model", **keywords)


def test_a_model_that_cannot_load_is_named(tmp_path):
    with pytest.raises(RuntimeError, match="cannot open the folder '/no/such--model'"):
        LLM("/no/such--model")
    with pytest.raises(RuntimeError, match="config.json"):
        LLM(tmp_path, **TINY_KEYWORDS)
    with pytest.raises(TypeError, match="not <function"):
        LLM(tmp_path, hf_overrides=lambda config: config)


def test_download_settings_stay_out_of_the_process(tmp_path):
    with pytest.raises(RuntimeError):
        LLM(tmp_path, hf_token="secret", **TINY_KEYWORDS)
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    assert getenv(b"HF_TOKEN") != b"secret"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"temperature": -1}, "temperature must be at least 0"),
        ({"temperature": float("nan")}, "temperature must be a finite number"),
        ({"max_tokens": 0}, "max_tokens must be at least 1"),
        ({"max_tokens": 9000, "min_tokens": 9001}, "m.._tokens"),
        ({"n": 0}, "n must be from 1"),
        ({"top_k": "5"}, "top_k must be .* not a string"),
        ({"logprobs": -1}, "logprobs must be from 0 to 20"),
        ({"stop": "x", "detokenize": False}, "stop needs detokenize"),
        ({"structured_outputs": StructuredOutputsParams()}, "needs one of json, regex"),
        ({"structured_outputs": StructuredOutputsParams(regex="a", choice=["a"])}, "only one"),
        ({"structured_outputs": StructuredOutputsParams(regex="(")}, "structured_outputs cannot"),
    ],
)
def test_bad_sampling_params_are_named(llm, fields, message):
    with pytest.raises(ValueError, match=message):
        llm.generate("Hi", SamplingParams(**fields))


@pytest.mark.parametrize(
    ("use", "kind", "message"),
    [
        (lambda llm: llm.generate(""), ValueError, "at least one token"),
        (lambda llm: llm.generate([10**6]), ValueError, "token id 1000000"),
        (lambda llm: llm.generate([["a", "b"]]), TypeError, "a string or a list of token ids"),
        (lambda llm: llm.generate(None), TypeError, "a string or a list of token ids"),
        (lambda llm: llm.generate({}), TypeError, "needs a string as prompt"),
        (lambda llm: llm.generate({"prompt": "a", "multi_modal_data": 1}), ValueError, "multi_"),
        (lambda llm: llm.generate(["a"], [SamplingParams()] * 2), ValueError, "2 entries for 1"),
        (lambda llm: llm.generate("a", {"n": 1}), TypeError, "must be sailfin.SamplingParams"),
        (lambda llm: llm.generate("a", tokenization_kwargs={"n": 2}), ValueError, "cannot have n"),
        (lambda llm: llm.chat("Hello"), ValueError, "messages must be an array"),
        (lambda llm: llm.chat([{"content": "a"}]), ValueError, r"messages\[0\].role"),
        (lambda llm: llm.chat(HELLO, chat_template="{{"), ValueError, "cannot read chat_template"),
        (lambda llm: llm.chat(HELLO, continue_final_message=True), ValueError, "add_generation"),
        (lambda llm: next(llm.stream("a", SamplingParams(prompt_logprobs=0))), ValueError, "place"),
        (lambda llm: llm.get_tokenizer().encode(["a"]), ValueError, "text must be a string"),
        (lambda llm: SamplingParams(best_of=2), TypeError, "best_of"),
        (lambda llm: setattr(SamplingParams(), "max_token", 1), AttributeError, "max_token"),
        (copy.deepcopy, TypeError, "cannot be pickled or copied"),
    ],
)
def test_a_bad_call_is_named(llm, use, kind, message):
    with pytest.raises(kind, match=message):
        use(llm)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("kind", "start"),
    [(io.StringIO, "Processed prompts: 2/2"), (Terminal, f"Processed prompts: [{'#' * 20}] 2/2")],
)
def test_progress_goes_to_standard_error(llm, monkeypatch, kind, start):
    monkeypatch.setattr("sys.stderr", errors := kind())
    llm.generate(["a", "b"], use_tqdm=False)
    assert errors.getvalue() == ""
    llm.generate(["a", "b"], SamplingParams(n=2))
    assert errors.getvalue().splitlines()[-1].startswith(start)


def test_use_tqdm_may_make_the_bar(llm):
    from tqdm import tqdm

    shown = io.StringIO()
    llm.generate(["a", "b"], use_tqdm=lambda **settings: tqdm(file=shown, **settings))
    assert "2/2" in shown.getvalue()
