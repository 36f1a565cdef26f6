"""Writes and reads models in Hugging Face's layout, without `transformers`."""

import dataclasses
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from ..files import File, bad_data, open_binary
from ..trainer.job import atomic_write, write_json
from .model import Classifier, Discriminator, Electra, Encoder, Generator
from .vocabulary import MAX_WORD_CHARACTERS, SPECIAL, Vocabulary

_ARCHITECTURES = {
    Discriminator: "ElectraForPreTraining",
    Generator: "ElectraForMaskedLM",
    Classifier: "ElectraForSequenceClassification",
}


def export_pretrained(model: Electra, vocabulary: Vocabulary, folder: Path, name: str | None = None) -> None:
    """The discriminator, with the generator in a folder of its own."""
    main, *others = filter(None, (model.discriminator, model.generator))
    with atomic_write(folder) as temporary:
        _write(main, vocabulary, temporary, name)
        for generator in others:
            _write(generator, vocabulary, temporary / "generator", name)


def export_classifier(
    model: Classifier, vocabulary: Vocabulary, labels: Sequence[str], folder: Path, name: str | None = None
) -> None:
    ids = {label: number for number, label in enumerate(labels)}
    with atomic_write(folder) as temporary:
        _write(model, vocabulary, temporary, name, id2label=dict(enumerate(labels)), label2id=ids)


def load_encoder(encoder: Encoder, weights: File, fresh_layers: int = 0) -> None:
    """The top `fresh_layers` keep the random weights that they have."""
    with tempfile.NamedTemporaryFile() as copy, open_binary(weights.location) as source:
        shutil.copyfileobj(source, copy)
        copy.flush()
        try:
            saved = {_canonical_name(name): value for name, value in load_file(copy.name).items()}
        except SafetensorError as error:
            raise bad_data(weights.location, f"is truncated or corrupt ({error}). Copy it again.") from None
    fresh = tuple(f"encoder.layer.{len(encoder.blocks) - 1 - number}." for number in range(fresh_layers))
    for name, variable in _encoder_variables(encoder).items():
        if name.startswith(fresh):
            continue
        value = _transposed(variable, saved[name]) if name in saved else None
        if value is None or value.shape != tuple(variable.shape):
            message = f"has no {name} of the size that config.json gives. Use the two files of one model."
            raise bad_data(weights.location, message)
        variable.assign(value.astype(np.float32))


def _write(network: Any, vocabulary: Vocabulary, folder: Path, name: str | None, **more: object) -> None:
    folder.mkdir(parents=True)
    named = {f"electra.{key}": value for key, value in _encoder_variables(network.encoder).items()}
    arrays = {
        key: _transposed(variable, variable.numpy()) for key, variable in (named | _head_variables(network)).items()
    }
    save_file(arrays, folder / "model.safetensors", {"format": "pt"})
    config: dict[str, object] = {"model_type": "electra", "architectures": [_ARCHITECTURES[type(network)]]}
    config |= {"pad_token_id": vocabulary.ids["[PAD]"], **dataclasses.asdict(network.shape)}
    write_json(folder / "config.json", config | ({"_name_or_path": name} if name else {}) | more)
    tokens = {f"{token[1:-1].lower()}_token": token for token in SPECIAL}
    longest = network.shape.max_position_embeddings
    vocabulary.write(folder, tokenizer_class="BertTokenizer", model_max_length=longest, **tokens)
    _tokenizer(vocabulary).save(str(folder / "tokenizer.json"))


def _tokenizer(vocabulary: Vocabulary) -> Tokenizer:
    ids, casing = vocabulary.ids, vocabulary.casing
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]", max_input_chars_per_word=MAX_WORD_CHARACTERS))
    tokenizer.normalizer = normalizers.BertNormalizer(
        strip_accents=casing.strip_accents, lowercase=casing.do_lower_case
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(list(SPECIAL))
    return tokenizer


def _encoder_variables(encoder: Encoder) -> dict[str, Any]:
    embeddings = encoder.embeddings
    layers = {"embeddings.LayerNorm": embeddings.norm, "embeddings_project": encoder.project}
    for number, block in enumerate(encoder.blocks):
        parts = {
            "attention.self.query": block.attention.query,
            "attention.self.key": block.attention.key,
            "attention.self.value": block.attention.value,
            "attention.output.dense": block.attention.out,
            "attention.output.LayerNorm": block.attention_norm,
            "intermediate.dense": block.widen,
            "output.dense": block.narrow,
            "output.LayerNorm": block.norm,
        }
        layers |= {f"encoder.layer.{number}.{name}": layer for name, layer in parts.items()}
    return {
        "embeddings.word_embeddings.weight": embeddings.words,
        "embeddings.position_embeddings.weight": embeddings.positions,
        "embeddings.token_type_embeddings.weight": embeddings.segments,
    } | _weights_and_biases(layers)


def _head_variables(network: Any) -> dict[str, Any]:
    if isinstance(network, Generator):
        layers = {"generator_predictions.dense": network.dense, "generator_predictions.LayerNorm": network.norm}
        return _weights_and_biases(layers) | {"generator_lm_head.bias": network.bias}
    if isinstance(network, Discriminator):
        head = "discriminator_predictions"
        return _weights_and_biases({f"{head}.dense": network.dense, f"{head}.dense_prediction": network.out})
    return _weights_and_biases({"classifier.dense": network.dense, "classifier.out_proj": network.out})


def _weights_and_biases(layers: dict[str, Any]) -> dict[str, Any]:
    return {
        f"{name}.{kind}": variable
        for name, layer in layers.items()
        if layer
        for kind, variable in zip(("weight", "bias"), layer.trainable_variables, strict=True)
    }


def _transposed(variable: Any, value: np.ndarray) -> np.ndarray:
    """PyTorch keeps a dense layer's kernel the other way round."""
    return np.ascontiguousarray(value.T if variable.name == "kernel" else value)


def _canonical_name(name: str) -> str:
    return name.removeprefix("electra.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
