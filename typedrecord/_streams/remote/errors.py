"""Turns whatever a storage client raises into an OSError that names the file and no secret."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import TypeVar

from typedrecord._base.errors import TypedRecordError, describe
from typedrecord._streams.redaction import redacted, without_secrets_of

Result = TypeVar("Result")

RETRY_PAUSES = (0.0, 0.2, 0.8, 3.2)
"""The seconds to wait before each new attempt at a read that has failed."""

# The callers of `translated` tell the store's answers apart by these numbers.
OTHER_VERSION = errno.ESTALE
PAST_THE_END = errno.ERANGE

_ERRNO_OF_STATUS: dict[int, int] = {
    HTTPStatus.BAD_REQUEST: errno.EINVAL,
    HTTPStatus.UNAUTHORIZED: errno.EACCES,
    HTTPStatus.FORBIDDEN: errno.EACCES,
    HTTPStatus.NOT_FOUND: errno.ENOENT,
    HTTPStatus.GONE: errno.ENOENT,
    HTTPStatus.PRECONDITION_FAILED: OTHER_VERSION,
    HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE: PAST_THE_END,
}
_ERRNO_OF_CLASS: dict[type[BaseException], int] = {
    FileNotFoundError: errno.ENOENT,
    KeyError: errno.ENOENT,  # As archives say it.
    FileExistsError: errno.EEXIST,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    TimeoutError: errno.ETIMEDOUT,
}
_CONNECTION_ERRORS = (ConnectionRefusedError, ConnectionResetError, ConnectionError)
# A wrong option or a missing package, which no store is to blame for.
_MISTAKES = (ImportError, NotImplementedError, TypeError, ValueError)
_LASTING = {*_ERRNO_OF_STATUS.values(), *_ERRNO_OF_CLASS.values(), errno.ENOTSUP} - {
    errno.ETIMEDOUT
}


def translated(url: str, name: str, request: Callable[[], Result]) -> Result:
    """The result of a request about the file `name`, which was reached through `url`."""
    try:
        return request()
    except TypedRecordError:
        raise
    except Exception as error:
        ours = _translate(error, url, name).with_traceback(error.__traceback__)
    # Raised out here, so that it is not chained to the client's error, which holds the whole URL.
    raise ours


def _translate(error: Exception, url: str, name: str) -> Exception:
    chain = list(_causes(error))
    status = next(filter(None, map(_http_status, chain)), None)
    if status is None and isinstance(error, FileNotFoundError) and chain[1:]:
        # fsspec calls every failure to reach a web server a missing file.
        error = next((cause for cause in chain[1:] if _is_outage(cause)), error)
    cause = without_secrets_of(url, describe(error).removesuffix(": "))
    if status is not None:
        number = _ERRNO_OF_STATUS.get(status, errno.EIO)
        cause = (
            f"HTTP {status}" if isinstance(error, FileNotFoundError) else f"HTTP {status}, {cause}"
        )
    elif kind := next((kind for kind in _ERRNO_OF_CLASS if isinstance(error, kind)), None):
        number = _ERRNO_OF_CLASS[kind]
    elif mistake := next((kind for kind in _MISTAKES if isinstance(error, kind)), None):
        return mistake(f"{name}: {without_secrets_of(url, str(error))}")
    elif type(error).__name__ == "FileExpired":  # s3fs, when it compares versions by itself.
        number = OTHER_VERSION
    elif isinstance(error, ConnectionError):
        builtin = next(kind for kind in _CONNECTION_ERRORS if isinstance(error, kind))
        return builtin(error.errno or errno.EIO, cause, redacted(name))
    else:
        has_number = isinstance(error, OSError) and error.errno in errno.errorcode
        number = getattr(error, "errno", errno.EIO) if has_number else errno.EIO
    if number == errno.ENOENT:
        cause = os.strerror(number)
    return OSError(number, cause, redacted(name))


def _causes(error: BaseException | None) -> Iterator[Exception]:
    while isinstance(error, Exception):
        yield error
        # Beam keeps the causes in a dictionary, by path.
        details = getattr(error, "exception_details", None)
        inner = next(iter(details.values()), None) if isinstance(details, dict) else None
        error = error.__cause__ or inner


def _is_outage(error: Exception) -> bool:
    is_absence = isinstance(error, FileNotFoundError | NotADirectoryError)
    return (isinstance(error, OSError) and not is_absence) or "aiohttp" in type(error).__module__


def _http_status(error: Exception) -> int | None:
    """Each client keeps it in another place."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        places = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        places = [getattr(response, "status_code", None)]
    places += (vars(error).get(name) for name in ("status", "status_code", "code"))
    return next((int(each) for each in places if isinstance(each, int) and 400 <= each < 600), None)


def is_refusal(error: OSError) -> bool:
    """Whether the store gave an answer that, for a name that is not there, may stand for "absent".

    Stores say 403 to those who may not list them, and some servers say 400 or 401.
    """
    return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EINVAL)


class Patience:
    """Counts the failures of a read, and waits between its attempts."""

    def __init__(self) -> None:
        self._pauses = iter(RETRY_PAUSES)

    def allows_retry(self, error: OSError) -> bool:
        pause = None if error.errno in _LASTING else next(self._pauses, None)
        if pause:
            time.sleep(pause)
        return pause is not None


def retried(read: Callable[[], Result]) -> Result:
    patience = Patience()
    while True:
        try:
            return read()
        except OSError as error:
            if not patience.allows_retry(error):
                raise
