"""Read the bytes of a file, and detect its format."""

import io
import os
import re
import sys
import zipfile
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO

from cmsl.data.examples import example
from cmsl.data.keywords import INPUT_FORMATS
from cmsl.data.limits import MAX_FILE_BYTES, check_limit, check_memory, report_unreadable
from cmsl.errors import InputError, format_option

_BLOCK_BYTES = 1 << 24
_COPY_COUNT = 4  # of the content, while it is parsed
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d1AY&SY",
    "lzma": rb"\xfd7zXZ|\]\0\0",
    "zstd": rb"\x28\xb5\x2f\xfd",
}
_SIGNATURES = {
    "parquet": rb"PAR1[^\w,;\t ]",
    "feather": rb"ARROW1\0\0|\xff{4}",
    "xlsx": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "por": rb"(?s).{440,480}SPSSPORT",
    "xpt": rb"HEADER RECORD\*{7}LIB",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "sav": rb"\$FL[23]@",
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "arff": rb"(?i)(?:\s++|%[^\r\n]*+)*+@(?:relation|attribute)\s",
    "score": rb"\s*+(?:DMST\s++\d++\s++subset_scores|\d++[ \t]++\d++[ \t]*+[\r\n]++\s*+\S++[ \t]*+[\r\n])",
    "jkl": rb"\s*+\d++[ \t]*+[\r\n]\s*+\S++[ \t]++\d++[ \t]*+[\r\n]\s*+\S++[ \t]++\d++\s",
}


@dataclass(frozen=True)
class SourceFile:
    """The decompressed `content` of a file, its lower-case `suffix` without that of a compression, and its format."""

    content: bytes
    suffix: str
    format: str

    @classmethod
    def from_path(cls, source: str | os.PathLike[str], input_format: str | None = None) -> SourceFile:
        """Read a path, "-" for standard input, or "example:NAME". `input_format` overrides the detected format."""
        if source == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("standard input has no data; pipe a file to it, or give a path")
            content, name = _read_bytes(sys.stdin.buffer), ""
        else:
            is_example = isinstance(source, str) and source.startswith("example:")
            path = example(str(source).removeprefix("example:")) if is_example else Path(source)
            with path.open("rb") as file:
                content, name = _read_bytes(file, os.fstat(file.fileno()).st_size), path.name.lower()
        content, name = _decompress_content(content, name)
        suffix = Path(name).suffix[1:]
        return cls(content, suffix, input_format or _detect_format(content, suffix))

    def decode_text(self, encoding: str | None) -> str:
        """Decode the content, and convert all line endings to line feeds."""
        hint = (
            f"give its encoding, such as {format_option('encoding', 'cp1252')} or {format_option('encoding', 'utf-16')}"
        )
        try:
            text = self.content.decode(encoding or "utf-8").removeprefix("\ufeff")
        except LookupError:
            raise InputError(f"there is no text encoding {encoding!r}") from None
        except ValueError:
            raise InputError(
                f"the file is not {encoding or 'UTF-8'} text; {hint}, or if it is not text at all, save it as CSV"
            ) from None
        text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        if (offset := text.find("\0")) >= 0:
            line = text.count("\n", 0, offset) + 1
            raise InputError(f"line {line:,} contains a NUL character; remove it, or if the file has many, {hint}")
        return text


def _decompress_content(content: bytes, name: str) -> tuple[bytes, str]:
    """Return the content and the name of the file that `content` packs, if it is compressed or a zip of one file."""
    for compression, signature in _COMPRESSIONS.items():
        if re.match(signature, content):
            with report_unreadable(f"{compression} file"):
                content = _read_bytes(import_module(f"compression.{compression}").open(io.BytesIO(content)))
    if content.startswith(b"PK\x03\x04"):
        with report_unreadable("workbook or zip archive"), zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [entry for entry in archive.infolist() if not re.search("^__MACOSX/|/$", entry.filename)]
            if len(members) == 1:
                return _read_bytes(archive.open(members[0]), members[0].file_size), members[0].filename.lower()
    return content, remove_compression_suffix(name)


def remove_compression_suffix(name: str) -> str:
    return re.sub(r"\.(gz|bz2|xz|lzma|zst)$", "", name)


def _check_size(size: int) -> None:
    check_limit(size, MAX_FILE_BYTES, "bytes in the file")
    check_memory(_COPY_COUNT * size)


def _read_bytes(file: IO[bytes], known_size: int = 0) -> bytes:
    """Read all of `file`. The size of a pipe or an archive is unknown, so it is checked after each block."""
    _check_size(known_size)
    blocks: list[bytes] = []
    while block := file.read(_BLOCK_BYTES if blocks else known_size or _BLOCK_BYTES):
        blocks.append(block)
        _check_size(sum(map(len, blocks)))
    return b"".join(blocks)


def _detect_format(content: bytes, suffix: str) -> str:
    """Return the format whose signature `content` has, or else the one that `suffix` names, or else CSV."""
    head = content[:1_000_000].removeprefix(b"\xef\xbb\xbf")
    for name, signature in _SIGNATURES.items():
        if re.match(signature, head):
            return name
    return suffix if suffix in INPUT_FORMATS else "csv"
