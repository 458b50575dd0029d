"""Names a file that was given in a model's place, and says what to do about it."""

import re

_CONVERT = "convert it to a quantised .tflite file with tf.lite.TFLiteConverter"
_UNPACK = "unpack it, and give the .tflite file inside"
_HEAD_BYTES = 4096

# The first pattern to match the start of the file wins.
_SIGNATURES = (
    (rb"\Z", "empty", "copy, download or export the model again"),
    (rb"(\xef\xbb\xbf)?version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to fetch the model"),
    (rb".*\btosa\.[a-z]", "TOSA as MLIR text", "serialise it to a .tosa flatbuffer"),
    (rb".{4}ET\d\d", "an ExecuTorch program", "lower the exported program with ethos_cp.executorch"),
    (rb"\x89HDF\r\n", "a Keras HDF5 model", _CONVERT),
    (
        rb"PK\x03\x04.*(data\.pkl|\.pt2)|\x80[\x02-\x05]",
        "a PyTorch or pickle file",
        "lower it with ethos_cp.executorch, or export it with litert-torch",
    ),
    (rb"PK\x03\x04.*(metadata\.json|config\.json|\.weights\.h5)", "a Keras archive", _CONVERT),
    (rb"PK\x03\x04", "a zip archive", f"{_UNPACK}; if it is a Keras model, {_CONVERT}"),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"\x93NUMPY", "a NumPy array", "give the .tflite model"),
    (rb"\x08\x01\x12|\x0a.*Placeholder", "a TensorFlow graph or SavedModel", _CONVERT),
    (rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model", "convert it to quantised TFLite with onnx2tf"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)", "an HTML page", "download the raw file instead"),
    (rb".*(char|uint8_t)\b[^;]*\[[^;]*=\s*\{", "C source", "give the .tflite file that the array was made from"),
    (rb"(?i).*\[(System_Config|Memory_Mode)\.", "a configuration file", "pass it with --config"),
)


def describe_stranger(data: bytes) -> str:
    for pattern, what, remedy in _SIGNATURES:
        if re.match(pattern, data[:_HEAD_BYTES], re.DOTALL):
            return f"the file is {what}, not a TFLite or TOSA model: {remedy}"
    return "the file is not a TFLite or TOSA model, or is truncated: it lacks their identifiers; give such a file"
