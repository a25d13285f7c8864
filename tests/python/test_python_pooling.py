"""LLM.embed and LLM.score against sentence-transformers."""

import pytest
from sailfin import LLM, PoolingParams
from sentence_transformers import CrossEncoder, SentenceTransformer

from support.embedders import assert_same, texts_of, write_embedder

# More pieces than are under way at once.
TEXTS = texts_of(*[1, 4, 9] * 800)


def test_embeddings_come_in_the_order_of_the_prompts(tmp_path):
    _, tokenizer = write_embedder(tmp_path, "bert")
    reference = SentenceTransformer(str(tmp_path), device="cpu")
    with LLM(tmp_path, device="cpu", pooler_config={"pooling_type": "MEAN"}) as llm:
        results = llm.embed(TEXTS, use_tqdm=False)
        wanted = reference.encode(TEXTS, normalize_embeddings=True, batch_size=512)
        assert_same([result.outputs.embedding for result in results], wanted)
        assert results[-1].prompt_token_ids == tokenizer.encode(TEXTS[-1])

        prompts = [{"prompt_token_ids": results[1].prompt_token_ids}, {"prompt": TEXTS[2]}]
        params = [PoolingParams(use_activation=False), PoolingParams(dimensions=8)]
        whole, short = llm.embed(prompts, pooling_params=params, use_tqdm=False)
        assert_same(whole.outputs.embedding, reference.encode(TEXTS[1]))
        assert short.outputs.hidden_size == 8 and llm.embed([]) == []

        with pytest.raises(ValueError, match=r"from prompt 256: .* input\[44\] is too long"):
            llm.embed([*TEXTS[:300], "w1 " * 400], use_tqdm=False)
        (cut,) = llm.embed("w1 " * 400, tokenization_kwargs={"truncate_prompt_tokens": 7})
        assert len(cut.prompt_token_ids) == 7
        with pytest.raises(ValueError, match="generates no text"):
            llm.generate("w1")


def test_one_query_or_one_for_each_document_is_scored(tmp_path):
    write_embedder(tmp_path, "bert", "AutoModelForSequenceClassification", num_labels=1)
    reference = CrossEncoder(str(tmp_path), device="cpu")
    documents = TEXTS[:300]
    with LLM(tmp_path, device="cpu") as llm:
        for queries in (TEXTS[1:2], TEXTS[1:301]):
            results = llm.score(queries, documents, use_tqdm=False)
            pairs = list(zip((queries * 300)[:300], documents, strict=True))
            assert_same([result.outputs.score for result in results], reference.predict(pairs))
        with pytest.raises(ValueError, match="queries has 2 entries"):
            llm.score(TEXTS[:2], documents)


def test_a_model_that_generates_says_how_to_embed(llm):
    with pytest.raises(ValueError, match="runner pooling"):
        llm.embed("Hello")
