"""What a tokenizer's files tell about its model: whether it is an encoder, and can be packed."""

import json

import pytest
from released import letter_tokenizer
from support import write_files

from lengthwise.dataset import InputError
from lengthwise.dataset.format.encoders import with_encoder
from lengthwise.dataset.format.vocabulary import Vocabulary
from lengthwise.pipeline.job.job import Job
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.rows.packing import schema_of
from lengthwise.transforms.tasks.choice import fields_of, with_defaults
from lengthwise.transforms.tasks.model_kinds import leak_of
from lengthwise.transforms.tokenizers.pretrained import pretrained


def job_for(folder, config, pair="<s> $A </s> $B </s>", named=(), **options):
    from tokenizers import processors

    tokenizer = letter_tokenizer()
    tokenizer.add_special_tokens(["<mask>"])
    markers = [("<s>", 0), ("</s>", 1)]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", pair, markers)
    files = {"config.json": json.dumps(config), "tokenizer_config.json": json.dumps(dict(named))}
    write_files(folder, files | {"tokenizer.json": tokenizer.to_str()})
    spec = Spec(output="out", tokenizer_file=folder, **options)
    return Job.for_build(spec, fields_of(spec), {}, None)


def task_of(job):
    return schema_of(job.spec, job.recipe.task, job.vocabularies, None).task


@pytest.mark.downloads
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "google-t5/t5-small",
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.slow),
    ],
)
def test_real_encoders_have_the_ids_and_the_length_that_transformers_gives(name):
    from transformers import AutoTokenizer

    model, peer = pretrained.read(f"hf://{name}"), AutoTokenizer.from_pretrained(name)
    vocabulary = Vocabulary(
        name="text",
        fields=["text"],
        tokenizer="huggingface",
        escaped=True,
        pair=model.template(pair=True),
        assets=list(model.files),
    )
    found = with_encoder(vocabulary, (model.files | {"text": vocabulary.encode(model.tokens)}).get)
    if peer.mask_token_id is None:
        assert found == vocabulary
        return
    expected = peer.mask_token_id, tuple(sorted(peer.all_special_ids)), len(peer)
    assert (*found.masking.model_dump().values(), found.max_length) == (*expected, 512)


@pytest.mark.parametrize(
    ("config", "files", "is_encoder"),
    [
        ({"model_type": "roberta"}, {}, True),
        ({"architectures": ["BertModel"], "is_decoder": False}, {}, True),
        ({"architectures": ["GPT2LMHeadModel"]}, {}, False),
        ({"architectures": ["Gemma2ForCausalLM"]}, {}, False),
        ({}, {"pair": "<s> $A <s> $B"}, False),
        ({}, {"named": {"tokenizer_class": "GemmaTokenizer"}}, False),
        (
            {"architectures": ["ModernBertForMaskedLM"]},
            {"named": {"tokenizer_class": "GemmaTokenizer", "mask_token": {"content": "<mask>"}}},
            True,
        ),
    ],
    ids=str,
)
def test_a_mask_token_alone_makes_no_encoder(tmp_path, config, files, is_encoder):
    tasks = [task_of(job_for(tmp_path, config, **files, text=t)) for t in ("a", ["a", "b"])]
    assert tasks == (
        ["masked_language_model", "embedding"]
        if is_encoder
        else ["language_model", "sequence_to_sequence"]
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (64, "split")),
        ({"multiple_of": 24}, (48, "split")),
        ({"pack": 256}, (64, "split")),
        ({"pack": 32}, (None, "split")),
        ({"overlong": "truncate"}, (64, "truncate")),
        ({"max_length": 128}, (128, "truncate")),
        ({"store": "raw"}, (None, None)),
        ({"label": "topic"}, (64, "stop")),
    ],
    ids=str,
)
def test_the_windows_fit_the_model_unless_the_command_says(tmp_path, options, expected):
    store = options.get("store", "ids")
    config = {"model_type": "roberta", "max_position_embeddings": 66}
    named = {"model_max_length": int(1e30)}
    job = job_for(tmp_path, config, named=named, **options | {"store": "ids"})
    spec = Spec(output="out", tokenizer_file=tmp_path, **options | {"store": store})
    decided = with_defaults(spec, job.fields, job.vocabularies)
    assert (decided.max_length, decided.overlong) == expected


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"text_config": {"layer_types": ["linear_attention", "full_attention"]}}, "linear"),
        ({"model_type": "qwen3_next", "linear_conv_kernel_dim": 4}, "linear"),
        ({"model_type": "lfm2", "conv_L_cache": 3, "full_attn_idxs": [2]}, "convolutions"),
        ({"model_type": "jamba", "mamba_d_state": 16}, "state-space"),
        ({"block_types": ["recurrent", "attention"]}, "recurrent"),
        ({"model_type": "rwkv7"}, "recurrent"),
        ({"model_type": "bloom"}, "ALiBi"),
        ({"model_type": "falcon", "alibi": True}, "ALiBi"),
        ({"model_type": "falcon", "alibi": False}, None),
        ({"layer_types": ["sliding_attention", "full_attention"]}, None),
        ({"layer_types": ["attention"], "mamba_d_state": 256}, None),
        ({"text_config": {"model_type": "gemma3_text"}, "audio_config": {"conv_kernel": 5}}, None),
    ],
    ids=str,
)
def test_the_layers_that_leak_are_found(config, cause):
    assert cause in leak_of(config) if cause else leak_of(config) is None


def test_packing_is_refused_for_such_a_model_unless_it_is_forced(tmp_path):
    config = {"model_type": "bloom", "architectures": ["BloomForCausalLM"]}
    with pytest.raises(InputError, match=r"has ALiBi.*--force-pack"):
        job_for(tmp_path, config, pack=8)
    assert job_for(tmp_path, config, pack=8, force_pack=True).spec.pack == ("8",)
    assert not job_for(tmp_path, config).spec.pack
