"""A checkpoint stores each weight under its Keras path, so renaming a layer would make old checkpoints unreadable."""

import hashlib

import keras
import pytest

from workloads.electra.model import Classifier, Electra
from workloads.electra.settings import Pretrain, Shape
from workloads.mnist.training import build
from workloads.t2t.hparams import HParams
from workloads.t2t.model import Transformer


@pytest.mark.parametrize(
    ("make", "released"),
    [
        (lambda: Electra(Pretrain(), 100), "841a69253d03"),
        (lambda: Classifier(Shape(), 2, 0), "7fe957c14953"),
        (lambda: Transformer("translate", HParams(), 100), "462da2a82efd"),
        (lambda: Transformer("classify", HParams(layer_postprocess_sequence="dan"), 100, 2), "4f3ce449140f"),
        (lambda: build("mlp"), "3a6a56a25744"),
        (lambda: build("cnn"), "19f13b4a6780"),
    ],
)
def test_weights_have_the_names_and_shapes_of_the_release(make, released):
    with keras.StatelessScope(initialize_variables=False):  # shapes only
        shapes = sorted((each.path, tuple(each.shape)) for each in make().trainable_variables)
    assert hashlib.sha256(repr(shapes).encode()).hexdigest()[:12] == released
