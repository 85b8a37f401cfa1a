"""Mends the AVIF files of early encoders, which gave the alpha plane no size.

Browsers show them. Pillow's decoder refuses them, and has no switch to be less strict.
"""

import io
from collections.abc import Callable, Iterator

AVIF_BRANDS = (b"avif", b"avis")


def with_alpha_size(content: bytes) -> bytes:
    """Return the file with the picture's size (`ispe`) given to each item that has none.

    The new `meta` box goes at the end and the old one becomes padding, so that no offset changes.
    """
    meta = dict(_boxes(content))[b"meta"]
    mended = meta[:4] + _changed(meta[4:], b"iprp", _with_sizes)
    padded = b"".join(_box(b"free" if kind == b"meta" else kind, body) for kind, body in _boxes(content))
    return padded + _box(b"meta", mended)


def _with_sizes(properties: bytes) -> bytes:
    listed = _boxes(dict(_boxes(properties))[b"ipco"])
    sizes = [number for number, (kind, _) in enumerate(listed, 1) if kind == b"ispe"]

    def associate(table: bytes) -> bytes:
        # The version sets the length of an item's number, and the flags that of a property's.
        item_bytes, width = 4 if table[0] else 2, 1 + table[3] % 2
        rows, mended = io.BytesIO(table[8:]), bytearray(table[:8])
        while item := rows.read(item_bytes):
            own = [rows.read(width) for _ in range(rows.read(1)[0])]
            # The highest bit says whether the property is essential.
            if not any(int.from_bytes(each) % 2 ** (8 * width - 1) in sizes for each in own):
                own.insert(0, sizes[0].to_bytes(width))
            mended += item + bytes([len(own)]) + b"".join(own)
        return bytes(mended)

    return _changed(properties, b"ipma", associate)


def _boxes(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    stream = io.BytesIO(content)
    while header := stream.read(8):
        yield header[4:], stream.read(max(int.from_bytes(header[:4]) - 8, -1))


def _box(kind: bytes, body: bytes) -> bytes:
    return (8 + len(body)).to_bytes(4) + kind + body


def _changed(content: bytes, wanted: bytes, change: Callable[[bytes], bytes]) -> bytes:
    return b"".join(_box(kind, change(body) if kind == wanted else body) for kind, body in _boxes(content))
