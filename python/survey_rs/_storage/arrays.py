"""Arrays as JSON: a small one lists its `data`, and a large one has packed `blocks`.

A block holds its `values`, or its distinct `values` and each item's position among them in `codes`.
Either is little-endian, arranged as all first bytes, all second bytes and so on, then deflated,
then in base 64. No step works on more than a block, so Ctrl-C is never kept waiting.
"""

import base64
import math
import zlib
from typing import Any

import numpy as np

MAX_LISTED = 1_000
BLOCK = 1 << 20
#: A Huffman code spends at least a bit on each byte. A file that claims to do better is refused,
#: so that a small one cannot fill the memory.
MAX_INFLATION = 8
_LISTED_TYPES: dict[str, set[type]] = {"b": {bool}, "f": {float, str}, "i": {int}, "u": {int}}


def pack(array: np.ndarray) -> dict[str, Any]:
    header, items = {"dtype": array.dtype.name, "shape": list(array.shape)}, array.ravel()
    if len(items) <= MAX_LISTED:
        return header | {"data": [x if math.isfinite(x) else repr(x) for x in items.tolist()]}
    # As integers, NaN equals itself and −0 differs from 0.
    bits = items.view(f"u{items.itemsize}")
    return header | {"blocks": [_pack(bits[at : at + BLOCK]) for at in range(0, len(bits), BLOCK)]}


def unpack(packed: dict[str, Any]) -> np.ndarray:
    dtype = np.dtype(packed["dtype"])
    if "data" in packed:
        if not set(map(type, packed["data"])) <= _LISTED_TYPES[dtype.kind]:
            raise ValueError(f"an item is not a valid {dtype.name}")
        items = np.array(packed["data"], dtype)
    else:
        bits = np.concatenate([_unpack(block, dtype.itemsize) for block in packed["blocks"]])
        items = bits > 0 if dtype.kind == "b" else bits.view(dtype)
    return items.reshape(packed["shape"])


def _pack(bits: np.ndarray) -> dict[str, str]:
    ordered = np.sort(bits)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    width = _code_width(distinct)
    if width >= bits.itemsize or 2 * len(distinct) > len(bits):
        return {"values": _deflate(bits)}
    codes = np.searchsorted(distinct, bits).astype(f"u{width}")
    return {"values": _deflate(distinct), "codes": _deflate(codes)}


def _unpack(block: dict[str, str], width: int) -> np.ndarray:
    values = _inflate(block["values"], width)
    return (
        values.take(_inflate(block["codes"], _code_width(values))) if "codes" in block else values
    )


def _code_width(distinct: np.ndarray) -> int:
    return np.min_scalar_type(len(distinct) - 1).itemsize


def _deflate(bits: np.ndarray) -> str:
    width = bits.itemsize
    planes = bits.astype(f"<u{width}", copy=False).view(np.uint8).reshape(-1, width).T
    deflater = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    return base64.b64encode(deflater.compress(planes.tobytes()) + deflater.flush()).decode()


def _inflate(text: str, width: int) -> np.ndarray:
    deflated, inflater = base64.b64decode(text), zlib.decompressobj()
    raw = inflater.decompress(deflated, min(MAX_INFLATION * len(deflated), BLOCK * width) + 1)
    if not inflater.eof:
        raise ValueError("a packed array is cut short or too large")
    planes = np.frombuffer(raw, np.uint8).reshape(width, -1)
    return np.stack(list(planes), axis=1).view(f"<u{width}").ravel().astype(f"u{width}", copy=False)
