"""The peer: a plain TFLiteConverter script, as TensorFlow's guide gives it.

python benchmarks/stock_converter.py MODEL.h5 PICTURE_FOLDER OUT.tflite
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image


def stock_int8(model: Any, samples: np.ndarray) -> bytes:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


if __name__ == "__main__":
    model, folder, output = map(Path, sys.argv[1:])
    pictures = np.array([np.asarray(Image.open(path)) for path in sorted(folder.rglob("*.png"))], np.float32)
    output.write_bytes(stock_int8(tf.keras.models.load_model(model, compile=False), pictures))
