"""Tells what each file of a folder is for: data, source code, a README and so on."""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto

from lengthwise.dataset import storage
from lengthwise.transforms.formats.files.extensions import extension_of, format_of
from lengthwise.transforms.formats.files.listing import InputFile


class Role(Enum):
    DATA = auto()
    """The file has records in a known format, or has a name that means nothing else."""
    SOURCE = auto()
    """The file is source code or markup."""
    ABOUT = auto()
    """The file is a README, a licence or settings, which lie beside data and code alike."""
    ASSET = auto()
    """The file is a picture, a font, a sound or compiled code."""
    OPAQUE = auto()
    """The file is an archive, a PDF or an Office file, whose text cannot be read as it is."""


_EXTENSIONS = {
    Role.SOURCE: (
        "adoc asciidoc astro awk bash bazel bzl c c++ cc cjs clj cljs cmake coffee cpp css cts cuh "
        "cxx dart elm erl exs f90 f95 fish glsl go gradle graphql groovy h h++ hh hlsl hpp hrl htm "
        "html hxx inl ipp ipynb java jinja jl js jsx kt kts less lisp m4 markdown md mdx mjs mli "
        "mts nix php proto ps1 pxd py pyi pyx qmd rb rkt rmd rst sass scala scm scss sol sql "
        "svelte swift tcc tcl tex tsx vb vhd vim vue xhtml xml xsl zig zsh"
    ),
    Role.ABOUT: "cff cfg ini lock map toml typed yaml yml",
    Role.ASSET: (
        "bmp dll dylib eot exe flac gif ico jar jpeg jpg mp3 mp4 node oga ogg opus otf png "
        "pyc pyd pyo svg tif tiff ttf wasm wav webm webp woff woff2"
    ),
    Role.OPAQUE: "7z doc docx epub odt pdf ppt pptx rar tar tgz whl xls xlsx zip",
}
_BY_EXTENSION = {name: role for role, listed in _EXTENSIONS.items() for name in listed.split()}
_COMPILED = ("a", "class", "mo", "o", "so")
_SHARED_CODE = "am as asm bat cs cu d el ex f fs gd hs hy lua m mk ml mm nim pl pm r rs s sc sh ss"
_SHARED = {*_COMPILED, *_SHARED_CODE.split(), "sv", "t", "tf", "ts", "v"}
"""Corpora use these extensions of code too, mostly for a language: `.cs` is C# and Czech."""

_BUILD_FILE = re.compile(r"(gnu)?makefile(\.\w+)?|dockerfile|gemfile|rakefile|cmakelists\.txt")
_LIBRARY = re.compile(r"lib.*\.so(\.\d+)+")
_ABOUT = re.compile(
    r"(readme|licen[cs]e|citation|notice|changelog|copying|contributing)"
    r"(\.(\w+\.)?(md|rst|txt|html|markdown))?|licen[cs]e[-.](mit|apache|bsd).*"
    r"|(requirements(-\w+)?|constraints)\.txt|(package(-lock)?|[jt]sconfig(\.\w+)?)\.json"
    r"|manifest\.in|go\.(mod|sum)"
)
_CODE_LINE = re.compile(
    rb"^(  |\t|#|//|/\*|\(\*|;;|--|<|(import|export|open|module) [\w.*{]+( from .*)?\s*$)"
    rb"|[{};]\s*$|[=$\\]|:-|<-|\w\(|\w/\w+[./]| --?[a-z]"
)
_SAMPLED_FILES = 20
_SAMPLED_BYTES = 8192


def roles_of(files: Sequence[InputFile]) -> dict[InputFile, Role]:
    """Returns each file's role. Only a few files are opened, where an extension has two uses."""
    roles, shared = {}, defaultdict(list)
    for file in files:
        name = file.path.rpartition("/")[2].lower()
        extension = extension_of(name) if "." in name else ""
        if _ABOUT.fullmatch(name):
            roles[file] = Role.ABOUT
        elif _BUILD_FILE.fullmatch(name):
            roles[file] = Role.SOURCE
        elif _LIBRARY.fullmatch(name):
            roles[file] = Role.ASSET
        else:
            roles[file] = _BY_EXTENSION.get(extension, Role.DATA)
            if extension in _SHARED and not file.codec:
                shared[extension].append(file)
    for alike in shared.values():
        sample = alike[:: -(-len(alike) // _SAMPLED_FILES)]
        guesses = storage.thread_map(_role_by_content, sample)
        if len(sample) < len(alike):
            guesses = [max(guesses, key=guesses.count)] * len(alike)
        roles.update(zip(alike, guesses, strict=True))
    return roles


def _role_by_content(file: InputFile) -> Role:
    head = storage.read(file.path, 0, _SAMPLED_BYTES, file.commit) if file.size else b""
    if extension_of(file.path) in _COMPILED and b"\0" in head:
        return Role.ASSET
    lines = [line for line in head.splitlines() if line.strip()]
    code = sum(bool(_CODE_LINE.search(line)) for line in lines)
    return Role.SOURCE if head.startswith(b"#!") or 3 * code > len(lines) else Role.DATA


def has_records(file: InputFile) -> bool:
    """Returns whether the file's extension names a format with columns, such as CSV or JSON."""
    return format_of(file.path) != "text"
