"""What sentence-transformers saves means the same here: pooling, prompts, templates and heads."""

import json

import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling

from support.checkpoints import edit_tensors
from support.embedders import assert_same, edit_json, embed, score, texts_of, write_embedder
from support.server import Server, sailfin

TEXTS = texts_of(1, 5, 40, 11)
PROMPTS = {"query": "query w7 ", "document": "document ", "task": "task w1 w2 "}
# Like Qwen3-Reranker's, it has an instruction with a default, and an ending that must stay.
PAIR_TEMPLATE = (
    '{% set system = messages | selectattr("role", "eq", "system") | map(attribute="content") %}'
    '<turn> task {{ system | first | default("w9") }}'
    '{% for message in messages if message.role in ("query", "document") %}'
    " {{ message.role }} {{ message.content }}{% endfor %} </s> <turn> w3 w4"
)
CHAT_TEMPLATE = "{% for message in messages %}<turn> {{ message.content }} </s>{% endfor %}"


def serve(folder, *flags):
    return Server(folder, "--device", "cpu", *flags)


def save_embedder(folder, family, *modules, chat_template=None, **settings):
    write_embedder(folder / "base", family, chat_template=chat_template)
    base = Transformer(str(folder / "base"))
    SentenceTransformer(modules=[base, *modules], device="cpu", **settings).save(
        str(folder), create_model_card=False
    )
    return SentenceTransformer(str(folder), device="cpu")


def refusal(folder, *flags):
    done = sailfin("serve", folder, "--device", "cpu", "--port", 0, *flags)
    assert done.returncode == 1
    return done.stderr


@pytest.mark.parametrize(
    ("family", "mode", "include_prompt"),
    [
        ("bert", "mean", False),
        ("bert", "cls", True),
        ("bert", "cls", False),
        ("xlm-roberta", "max", False),
        ("qwen3", "lasttoken", True),
    ],
)
def test_pooling_and_prompts(tmp_path, family, mode, include_prompt):
    modules = [Pooling(128, mode, include_prompt), *([Normalize()] if include_prompt else [])]
    model = save_embedder(tmp_path, family, *modules, prompts=PROMPTS, default_prompt_name="task")
    with serve(tmp_path) as server:
        assert_same(embed(server, TEXTS), model.encode(TEXTS))
        assert_same(embed(server, TEXTS, prompt_name="query"), model.encode_query(TEXTS))
        assert_same(embed(server, TEXTS, input_type="document"), model.encode_document(TEXTS))
        assert_same(embed(server, TEXTS, instruction="w5 "), model.encode(TEXTS, prompt="w5 "))
        short = model.encode(TEXTS, truncate_dim=32, normalize_embeddings=include_prompt)
        assert_same(embed(server, TEXTS, dimensions=32), short)
        cosines = model.similarity(model.encode_query(TEXTS[1]), model.encode_document(TEXTS))
        assert_same(score(server, TEXTS[1], TEXTS), cosines[0])
        model.max_seq_length = 9
        assert_same(embed(server, TEXTS, truncate_prompt_tokens=9), model.encode(TEXTS))


def test_texts_go_through_the_chat_template_if_the_files_say_so(tmp_path):
    pooling = Pooling(128, "lasttoken")
    model = save_embedder(tmp_path, "qwen3", pooling, chat_template=CHAT_TEMPLATE, prompts=PROMPTS)
    with serve(tmp_path) as server:
        assert_same(embed(server, TEXTS), model.encode(TEXTS))
        assert_same(embed(server, TEXTS, prompt_name="query"), model.encode_query(TEXTS))


def test_the_older_files_of_qwen3_embedding(tmp_path):
    """It names the class that generates, has no prefix, and has a template that is not used."""
    write_embedder(tmp_path, "qwen3", chat_template=CHAT_TEMPLATE)
    edit_json(tmp_path / "config.json", architectures=["Qwen3ForCausalLM"])
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(kinds.items())
    ]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    (tmp_path / "1_Pooling").mkdir()
    switches = {"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
    pooling = {"word_embedding_dimension": 128, **switches}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(pooling))
    settings = {"prompts": {"query": "query ", "document": ""}, "default_prompt_name": None}
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps(settings))
    model = SentenceTransformer(str(tmp_path), device="cpu")
    with serve(tmp_path) as server:
        assert_same(embed(server, TEXTS, prompt_name="query"), model.encode_query(TEXTS))


def test_a_decoder_reranks_by_the_logits_of_yes_and_no(tmp_path):
    write_embedder(tmp_path / "base", "qwen3", "AutoModelForCausalLM", PAIR_TEMPLATE)
    CrossEncoder(str(tmp_path / "base"), device="cpu").save(str(tmp_path), create_model_card=False)
    model = CrossEncoder(str(tmp_path), device="cpu")
    pairs = [(TEXTS[1], text) for text in TEXTS]
    wanted = model.predict(pairs)
    with serve(tmp_path) as server:
        assert_same(score(server, TEXTS[1], TEXTS), wanted)
        instructed = model.predict(pairs, prompt="w20 w21")
        assert_same(score(server, TEXTS[1], TEXTS, instruction="w20 w21"), instructed)
        cut = score(server, TEXTS[1], TEXTS, max_tokens_per_doc=1)
        assert_same(cut, model.predict([(query, text.split()[0]) for query, text in pairs]))
        model.max_seq_length = 20
        assert_same(score(server, TEXTS[1], TEXTS, truncate_prompt_tokens=20), model.predict(pairs))

    overrides = {
        "architectures": ["Qwen3ForSequenceClassification"],
        "classifier_from_token": ["no", "yes"],
        "is_original_qwen3_reranker": True,
    }
    flags = ["--hf-overrides", json.dumps(overrides), "--chat-template", PAIR_TEMPLATE]
    with serve(tmp_path / "base", "--runner", "pooling", *flags) as server:
        assert_same(score(server, TEXTS[1], TEXTS), wanted)


@pytest.mark.parametrize("activation", [torch.nn.Sigmoid(), torch.nn.Identity()], ids=str)
def test_a_cross_encoder_keeps_its_activation_and_cuts_the_longer_text(tmp_path, activation):
    write_embedder(tmp_path / "base", "bert", "AutoModelForSequenceClassification", num_labels=1)
    model = CrossEncoder(str(tmp_path / "base"), device="cpu", activation_fn=activation)
    model.save(str(tmp_path), create_model_card=False)
    texts = texts_of(1, 5, 8, 9, 12, 40)
    pairs = [(query, document) for query in texts for document in texts]
    with serve(tmp_path) as server:
        for length in (19, 20, 100):
            model.max_seq_length = length
            ours = score(server, *zip(*pairs, strict=True), truncate_prompt_tokens=length)
            assert_same(ours, model.predict(pairs))


def test_a_model_that_generates_embeds_when_asked_to(tmp_path):
    write_embedder(tmp_path, "llama", "AutoModelForCausalLM")
    wanted = SentenceTransformer(str(tmp_path), device="cpu").encode(
        TEXTS, normalize_embeddings=True
    )
    for flags in (["--runner", "pooling"], ["--is-embedding"], ["--task", "embed"]):
        with serve(tmp_path, *flags) as server:
            assert_same(embed(server, TEXTS), wanted)
    with serve(tmp_path) as server:
        response = server.http.post("/v1/embeddings", json={"input": "w1"})
        assert response.status_code == 400 and "--runner pooling" in response.text
    assert "add --runner pooling" in refusal(tmp_path, "--pooler-config", "{}")


def test_a_template_that_loses_the_document_is_refused(tmp_path):
    write_embedder(tmp_path, "qwen3", "AutoModelForCausalLM")
    flags = ["--convert", "classify", "--chat-template", "{{ messages[0].content }}"]
    assert "whose role is" in refusal(tmp_path, *flags)


def test_only_arguments_that_change_no_result_are_passed_over(tmp_path):
    save_embedder(tmp_path, "bert", Pooling(128))
    path = tmp_path / "sentence_bert_config.json"
    edit_json(path, tokenizer_args={"padding_side": "left", "truncation_side": "left"})
    assert "tokenizer_args.truncation_side is not supported" in refusal(tmp_path)


def test_the_first_checkpoints_have_other_names_for_norms(tmp_path):
    write_embedder(tmp_path, "bert", "AutoModelForMaskedLM")

    def rename(tensors):
        for name in [name for name in tensors if "LayerNorm" in name]:
            old = name.replace(".weight", ".gamma").replace(".bias", ".beta")
            tensors[old] = tensors.pop(name)

    edit_tensors(tmp_path / "model.safetensors", rename)
    wanted = SentenceTransformer(str(tmp_path), device="cpu").encode(TEXTS)
    with serve(tmp_path, "--pooler-config", '{"pooling_type": "MEAN"}') as server:
        assert_same(embed(server, TEXTS, use_activation=False), wanted)


@pytest.mark.parametrize(
    ("modules", "complaint"),
    [
        (lambda: [Pooling(128), Dense(128, 8)], "Dense"),
        (lambda: [Pooling(128, "weightedmean")], "weightedmean"),
        (lambda: [Pooling(128, ("cls", "mean"))], "several are not supported"),
    ],
)
def test_other_modules_are_refused_by_name(tmp_path, modules, complaint):
    save_embedder(tmp_path, "bert", *modules())
    assert complaint in refusal(tmp_path)


@pytest.mark.parametrize(
    ("changes", "flags", "complaint"),
    [
        ({"position_embedding_type": "relative_key"}, [], "position_embedding_type"),
        ({"hidden_act": "relu"}, [], "hidden_act"),
        ({"is_decoder": True}, [], "is_decoder"),
        ({"model_type": "new"}, [], "model_type"),
        ({"architectures": ["BertForSequenceClassification"]}, [], "a reranker has one label"),
        ({"architectures": ["MPNetModel"]}, ["--runner", "pooling"], "XLMRoberta"),
        ({"num_hidden_layers": 1}, [], "encoder.layer.1"),
        ({}, ["--convert", "classify"], "no head that scores"),
        ({}, ["--runner", "draft"], "use auto, generate or pooling"),
        ({}, ["--pooler-config", '{"step_tag_id": 1}'], "step_tag_id"),
        ({}, ["--pooler-config", '{"dimensions": 129}'], "the model has 128"),
        ({}, ["--max-model-len", 401], "made for 400 tokens"),
        ({}, ["--tensor-parallel-size", 2], "--data-parallel-size"),
        ({}, ["--enable-lora"], "takes no LoRA adapters"),
        ({}, ["--kv-cache-dtype", "fp8"], "--kv-cache-dtype does not go"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(tmp_path, changes, flags, complaint):
    write_embedder(tmp_path, "bert")
    edit_json(tmp_path / "config.json", **changes)
    assert complaint in refusal(tmp_path, *flags)
