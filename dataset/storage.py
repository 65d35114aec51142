"""These functions handle files on a local disk, `gs://`, `s3://` or `hf://`, by their paths.

Local paths mostly bypass fsspec, whose overhead is far greater than reading a tiny file.
"""

import asyncio
import contextlib
import errno
import glob
import os
import posixpath
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from http import HTTPStatus
from pathlib import PurePath
from typing import IO, Any, TypeVar, cast

import fsspec
from fsspec.spec import AbstractBufferedFile

from lengthwise.dataset import hub_repos
from lengthwise.dataset.errors import InputError, UnreachableError

Item = TypeVar("Item")
Result = TypeVar("Result")

_EXTRAS = {"gs": "gcs", "s3": "s3"}
_READ_AHEAD = 2 << 20
_NO_LINKS = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EMLINK)
_NO_FOLDER_SYNC = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.EROFS, errno.ENOTSUP)


Data = bytes | memoryview | list[bytes | memoryview]
"""A large file's bytes may be given in parts, which saves joining them."""


def parts_of(data: Data) -> list[bytes | memoryview]:
    return data if isinstance(data, list) else [data]


def is_local(path: str) -> bool:
    return "://" not in path


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path)) if is_local(path) else path.rstrip("/")


def join(path: str, *names: str) -> str:
    return posixpath.join(path, *names)


def filesystem(path: str, **options: Any) -> Any:
    """Returns fsspec's file system for `path`. It caches no listings, as other runs write too."""
    if is_local(path):
        return fsspec.filesystem("file", auto_mkdir=True)
    scheme = path.partition("://")[0]
    if scheme == "hf":  # Its listings are cached, since it would ask again for each file.
        return fsspec.filesystem(scheme)
    if scheme not in _EXTRAS:
        raise InputError(f"{path}: only local paths, gs://, s3:// and hf:// are supported.")
    try:
        if scheme == "gs":
            # The class that gcsfs gives by default also opens a gRPC channel, and a process that
            # is forked after that, such as a DataLoader's worker, crashes or hangs.
            from gcsfs.core import GCSFileSystem

            return GCSFileSystem(use_listings_cache=False, **options)
        return fsspec.filesystem(scheme, use_listings_cache=False, **options)
    except ImportError as error:
        raise InputError(
            f"{scheme}:// paths need Lengthwise's `{_EXTRAS[scheme]}` extra, "
            f'which `pip install ".[{_EXTRAS[scheme]}]"` in its folder installs.'
        ) from error


@contextlib.contextmanager
def reaching(path: str) -> Iterator[None]:
    """Translates the many error types of remote storage clients into this package's errors."""
    try:
        yield
    except (FileExistsError, InputError, UnreachableError):
        raise
    except Exception as error:
        if hub_repos.is_on_hub(path):
            hub_repos.explain_refusal(path, error)
        if is_local(path) or isinstance(error, FileNotFoundError):
            raise
        if getattr(error, "code", None) == 401 or type(error).__name__ == "NoCredentialsError":
            command = "`aws configure`"
            if path.startswith("gs://"):
                command = "`gcloud auth application-default login`"
            raise InputError(f"{path} needs credentials, such as {command} saves.") from error
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise UnreachableError(f"A request for {path} failed: {cause}.") from error


class _RemoteFile(AbstractBufferedFile):
    """This file gives a remote object's bytes as they are stored, with no decompression."""

    generation: str | None = None

    def _fetch_range(self, start: int, end: int) -> bytes:
        return read(self.path, start, end, self.generation)


def open_file(
    path: str, size: int | None = None, *, ahead: int = _READ_AHEAD, generation: str | None = None
) -> IO[bytes]:
    """Opens a file for reading. The other arguments matter only for a remote object.

    Giving its `size` saves a request, and each read fetches `ahead` more bytes. An object that no
    longer has this `generation` counts as missing. On the Hub, `generation` is the commit to read.
    """
    if is_local(path):
        return open(path, "rb", buffering=0)  # A buffer costs three more system calls a file.
    size = info(path)["size"] if size is None else size
    file = _RemoteFile(filesystem(path), path, "rb", ahead, size=size)
    file.generation = generation
    return cast(IO[bytes], file)


def has_generations(path: str) -> bool:
    return path.startswith("gs://")


def info(path: str, commit: str | None = None) -> dict[str, Any]:
    """Returns a file's `size`, and its `mtime`, `generation`, `ETag` or the Hub's `blob_id`."""
    if is_local(path):
        status = os.stat(path)
        return {"size": status.st_size, "mtime": status.st_mtime}
    with reaching(path):
        return dict(filesystem(path).info(hub_repos.at_commit(path, commit)))


def kind(path: str) -> str | None:
    """Returns "file", "directory", "other" or None. fsspec's `isdir` would hide a refusal."""
    if is_local(path) and not os.path.exists(path):
        return None
    with contextlib.suppress(FileNotFoundError), reaching(path):
        return str(filesystem(path).info(path)["type"])
    return None


def exists(path: str) -> bool:
    return os.path.exists(path) if is_local(path) else kind(path) is not None


def names(folder: str) -> list[str]:
    """Returns the sorted names in `folder`, which are none if it does not exist."""
    system = filesystem(folder)
    try:
        with reaching(folder):
            entries = {entry.rstrip("/") for entry in system.ls(folder, detail=False)}
    except FileNotFoundError:
        return []
    marker = system._strip_protocol(folder).rstrip("/")
    return sorted(map(posixpath.basename, entries - {marker}))


def sizes(folder: str) -> dict[str, int]:
    """Returns the size of every file below `folder`, by its relative path and in sorted order.

    TensorFlow and the Cloud Console mark a folder with an object `NAME/`, which is not a file.
    """
    system = filesystem(folder)
    root = system._strip_protocol(folder)
    with reaching(folder):
        files = sorted(system.find(folder, detail=True).items())
    return {posixpath.relpath(p, root): info["size"] for p, info in files if not p.endswith("/")}


def read(
    path: str, start: int | None = None, end: int | None = None, generation: str | None = None
) -> bytes:
    """Returns the file's bytes, or those that the slice `[start:end]` would give."""
    if hub_repos.is_on_hub(path):  # Its client is not asynchronous.
        pinned = hub_repos.at_commit(path, generation)
        with reaching(path), filesystem(path).open(pinned, cache_type="none") as remote:
            return _sliced(remote, remote.size, start, end)
    if not is_local(path):
        return request(path, start, end, generation).result()
    with open(path, "rb") as file:
        if start is None and end is None:
            return file.read()
        return _sliced(file, os.fstat(file.fileno()).st_size, start, end)


def read_given(path: str) -> bytes:
    """Reads a file that the user named in an option, raising `InputError` if that fails."""
    try:
        return read(path)
    except UnreachableError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or 'no such file'}.") from None


def _sliced(file: IO[bytes], size: int, start: int | None, end: int | None) -> bytes:
    start, end, _ = slice(start, end).indices(size)
    file.seek(start)
    return file.read(max(0, end - start))


def request(
    path: str, start: int | None, end: int | None, generation: str | None = None
) -> Future[bytes]:
    """Starts to `read` an object. Any number of requests can be under way at once."""
    if is_local(path) or hub_repos.is_on_hub(path):
        (done := Future[bytes]()).set_result(read(path, start, end, generation))
        return done
    system = filesystem(path)
    if path.startswith("gs://") and end is not None:
        # A range is of the stored bytes, which the client must not try to unpack as gzip.
        session = system.session_kwargs | {"auto_decompress": False}
        system = filesystem(path, session_kwargs=session)
    arguments = {"start": start, "end": end} | ({"generation": generation} if generation else {})
    return asyncio.run_coroutine_threadsafe(_download(system, path, arguments), system.loop)


async def _download(system: Any, path: str, arguments: dict[str, Any]) -> bytes:
    with reaching(path):
        try:
            with contextlib.suppress(TimeoutError):  # The clients retry other transient errors.
                return bytes(await system._cat_file(path, **arguments))
            return bytes(await system._cat_file(path, **arguments))
        except Exception as error:
            if getattr(error, "code", None) != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            return b""


def write(
    path: str,
    data: Data,
    *,
    exclusive: bool = False,
    drafts: str = "",
    sync: bool = False,
) -> None:
    """Writes a file atomically, so that it appears whole or not at all.

    With `exclusive`, exactly one of any number of writers succeeds, and the others get
    `FileExistsError`. A local file is drafted in the folder `drafts`, or else beside `path`.
    On a mount with no hard links, an exclusive file is empty for a moment.

    With `sync`, the bytes are on the disk before the file appears, so a power cut leaves it whole
    or absent. It is sure to be present only after `sync_folders`.
    """
    if not is_local(path):
        mode = "create" if exclusive else "overwrite"
        try:
            with reaching(path):
                filesystem(path).pipe_file(path, b"".join(parts_of(data)), mode=mode)
        except FileNotFoundError as error:
            raise InputError(f"The bucket {'/'.join(path.split('/')[:3])} is missing.") from error
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = join(drafts or os.path.dirname(path), f"{uuid.uuid4().hex}.part")
    os.makedirs(os.path.dirname(draft), exist_ok=True)
    try:
        _write_new(draft, data, sync)
        if not exclusive:
            os.replace(draft, path)
        elif not _link(draft, path):
            _write_new(path, data, sync)
    finally:
        remove(draft)


def _write_new(path: str, data: Data, sync: bool) -> None:
    with open(path, "xb") as file:
        file.writelines(parts_of(data))
        if sync:
            file.flush()
            os.fsync(file.fileno())


def _link(draft: str, path: str) -> bool:
    """Makes a hard link, and returns False if the mount has none."""
    try:
        os.link(draft, path)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        return False
    return True


def sync_folders(paths: Iterable[str]) -> None:
    """Syncs every folder above these files, so that their creation or removal survives a crash."""
    local = (PurePath(os.path.abspath(path)) for path in paths if is_local(path))
    for folder in {folder for path in local for folder in path.parents}:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            pass  # Another run has removed it.
        except OSError as error:
            # Some mounts cannot sync a folder, and one above the dataset may not be readable.
            if error.errno not in _NO_FOLDER_SYNC:
                raise


def thread_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Maps `work` over the items in many threads, since remote requests mostly wait."""
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(work, items))


def copy(
    source: str, target: str, names: Iterable[str], *, drafts: str = "", sync: bool = False
) -> None:
    """Copies the named files from one folder to another. The options are those of `write`."""

    def copy_one(name: str) -> None:
        write(join(target, name), read(join(source, name)), drafts=drafts, sync=sync)

    thread_map(copy_one, names)


def local_copy(folder: str, owner: object) -> str:
    """Returns a folder on this machine, which lasts as long as `owner`, with the same files.

    TensorFlow has no client for S3, and a slow one for Cloud Storage.
    """
    if is_local(folder):
        return folder
    local = tempfile.mkdtemp(prefix="lengthwise-")
    weakref.finalize(owner, shutil.rmtree, local, ignore_errors=True)
    copy(folder, local, sizes(folder))
    return local


def remove(path: str) -> None:
    """Removes a file, or a folder and its contents, if it exists."""
    if is_local(path) and os.path.isdir(path):
        shutil.rmtree(path)
        return
    with contextlib.suppress(FileNotFoundError), reaching(path):
        if is_local(path):
            os.remove(path)
        elif glob.has_magic(path):  # `rm` would expand it.
            for name in filesystem(path).find(path):
                filesystem(path).rm_file(name)
        else:
            filesystem(path).rm(path, recursive=True)
