"""A script that takes the engine's flags on its command line."""

import pytest
from sailfin import LLM, EngineArgs, SamplingParams
from sailfin.utils.argparse_utils import FlexibleArgumentParser
from sailfin.utils.print_utils import print_embeddings

from python.scripts import TINY_KEYWORDS


@pytest.fixture
def parser(model):
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    parser.set_defaults(model=model, **TINY_KEYWORDS)
    return parser


def test_flags_reach_the_engine(parser):
    args = parser.parse_args(["--max_model_len=0.04k", "--no-enable-prefix-caching", "-tp", "1"])
    with LLM(**vars(args)) as llm:
        params = SamplingParams(max_tokens=None, ignore_eos=True)
        for _ in range(2):
            (result,) = llm.generate(list(range(33)), params, use_tqdm=False)
            assert (len(result.outputs[0].token_ids), result.num_cached_tokens) == (7, 0)


def test_a_script_keeps_its_own_flags(parser):
    for name in ("--max-tokens", "--temperature", "--top-p", "--top-k", "--port", "--my_flag"):
        parser.add_argument(name)
    args = parser.parse_args(["--my_flag", "a_b", "--enforce-eager", "--disable-radix-cache"])
    engine_args = EngineArgs.from_cli_args(args)
    assert args.my_flag == "a_b" and "my_flag" not in vars(engine_args)
    assert (engine_args.enforce_eager, engine_args.enable_prefix_caching) == (True, False)
    assert EngineArgs().seed is None
    assert "--max-model-len" in parser.format_help()
    with LLM.from_engine_args(engine_args) as llm:
        assert llm.generate("a", use_tqdm=False)[0].finished


def test_a_script_can_embed_and_print(parser, capsys):
    with LLM(**vars(parser.parse_args(["--runner", "pooling"]))) as llm:
        (result,) = llm.embed("Hello", use_tqdm=False)
    print_embeddings(result.outputs.embedding)
    assert capsys.readouterr().out.endswith(f"{result.outputs.embedding[3]}, ...] (size=576)\n")


def test_named_tokens_are_scored_without_ranks(llm):
    params = SamplingParams(temperature=0, max_tokens=1, logprobs=3)
    (likeliest,) = llm.generate("a", params, use_tqdm=False)[0].outputs[0].logprobs
    best, _, third = likeliest
    params.logprobs, params.logprob_token_ids = None, [third]
    (named,) = llm.generate("a", params, use_tqdm=False)[0].outputs[0].logprobs
    assert list(named) == [best, third] and named[third].rank is None
    assert named[third].logprob == pytest.approx(likeliest[third].logprob, abs=1e-3)
