"""`lora_request`, against peft."""

import shutil

import pytest
from sailfin import LLM, SamplingParams
from sailfin.lora.request import LoRARequest

from support.adapters import MAX_RANK, PeftReference, write_adapters
from support.checkpoints import RECIPES, write_checkpoint
from support.parallel import DTYPE
from support.parity import Scored
from support.server import DEVICE

PROMPT = list(range(40))
PARAMS = SamplingParams(max_tokens=8, ignore_eos=True, logprobs=5, seed=1, detokenize=False)
KEYWORDS = {"device": DEVICE, "dtype": DTYPE, "num_gpu_blocks_override": 64, "block_size": 16}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    base = write_checkpoint(RECIPES["qwen2"], folder / "base")
    return base, write_adapters(base, folder)


def scored(output):
    rows = [{token: it.logprob for token, it in row.items()} for row in output.logprobs]
    return [Scored(PROMPT + output.token_ids, len(PROMPT), rows)]


def test_each_prompt_gets_its_own_adapter_and_a_reload_its_new_weights(folders, tmp_path):
    base, adapters = folders
    reference = PeftReference(base, DTYPE, adapters)
    # As in vLLM, the id tells adapters of one name apart.
    loras = {name: LoRARequest("tuned", 1 + i, adapters[name]) for i, name in enumerate(adapters)}
    with LLM(base, enable_lora=True, max_lora_rank=MAX_RANK, max_loras=2, **KEYWORDS) as llm:
        given = [None, *loras.values()]
        results = llm.generate([PROMPT] * 4, PARAMS, lora_request=given, use_tqdm=False)
        assert [result.lora_request for result in results] == given
        replies = [scored(result.outputs[0]) for result in results]
        reference.check_each(dict(zip([None, *loras], replies, strict=True)))
        pieces = llm.stream(PROMPT, PARAMS, lora_request=loras["some"])
        assert sum(len(piece.token_ids) for piece in pieces) == PARAMS.max_tokens

        for files, reloads, weights, cached in [
            ("all", False, "all", 0),
            ("some", False, "all", 32),
            ("some", True, "some", 0),
        ]:
            shutil.copytree(adapters[files], tmp_path, dirs_exist_ok=True)
            lora = LoRARequest("policy", 9, tmp_path, load_inplace=reloads)
            (result,) = llm.generate(PROMPT, PARAMS, lora_request=lora, use_tqdm=False)
            assert result.num_cached_tokens == cached
            reference.check_each({weights: scored(result.outputs[0])})

        with pytest.raises(ValueError, match="cannot open the folder"):
            llm.generate(PROMPT, PARAMS, lora_request=LoRARequest("a", 1, tmp_path / "none"))


def test_mistakes_are_named(llm, folders):
    chat = [{"role": "user", "content": "Hi"}]
    with pytest.raises(ValueError, match="need enable_lora"):
        llm.chat(chat, lora_request=LoRARequest("a", 1, folders[1]["all"]))
    with pytest.raises(TypeError, match="LoRARequest"):
        llm.generate("Hi", lora_request=3)
    with pytest.raises(ValueError, match="lora_int_id"):
        LoRARequest("a", 0, "path")
