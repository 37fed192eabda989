"""Layers models. A plugin adds a layer with `@converts("MyLayer")` on a function of a `Layer`.

A model computes what TensorFlow.js computes for it. Keras 3 files, which TensorFlow.js cannot
load, and the layers and options that it lacks, follow Keras.
"""

from nncompiler.importers.tfjs.layers import (  # noqa: F401
    activations,
    attention,
    convolution,
    core,
    merge,
    normalization,
    operations,
    pooling,
    recurrent,
    reshaping,
)
from nncompiler.importers.tfjs.layers.table import Layer, converts

__all__ = ["Layer", "converts"]
