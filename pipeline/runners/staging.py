"""Makes a wheel of the running Lengthwise, for workers that have none installed.

It is made from the importable files, since an installed copy has no source tree to build from.
"""

import base64
import hashlib
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from lengthwise.pipeline import release


def write_wheel(folder: str) -> Path:
    version = metadata.version("lengthwise")
    info = f"lengthwise-{version}.dist-info"
    files = dict(release.files())
    files[f"{info}/METADATA"] = _lines(
        "Metadata-Version: 2.1",
        "Name: lengthwise",
        f"Version: {version}",
        *(f"Requires-Dist: {pin}" for pin in _pins()),
    )
    files[f"{info}/WHEEL"] = _lines(
        "Wheel-Version: 1.0", "Generator: lengthwise", "Root-Is-Purelib: true", "Tag: py3-none-any"
    )
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = _lines(*record, f"{info}/RECORD,,")
    path = Path(folder, f"lengthwise-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return path


def _pins() -> Iterator[str]:
    """Yields each installed dependency, those of extras too, at the launcher's own version.

    The job is a pickle and a TensorFlow graph, and neither is safe across versions.
    """
    for requirement in map(Requirement, metadata.requires("lengthwise") or ()):
        try:
            version = Version(metadata.version(requirement.name)).public
        except metadata.PackageNotFoundError:
            continue
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        yield f"{requirement.name}{extras}=={version}"


def _lines(*lines: str) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
