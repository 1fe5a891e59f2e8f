"""What a storage client raises, as an OSError that holds no secret, and when to try again.

Python picks an OSError's class by its number, so what else we know of one is kept in attributes:
`is_translated`, `retry_after` and `was_retried`. They let requests be nested in one another.
"""

import errno
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from typing import TypeVar

from typedrecord._errors import TypedRecordError, describe
from typedrecord._storage.redaction import without_secrets_of

Result = TypeVar("Result")

RETRY_PAUSES = (0.0, 0.2, 0.8, 3.2)
"""The seconds to wait before each new attempt at a request that has failed."""
BUSY_PAUSES = (0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6)
"""The same for a store that asks us to slow down."""
_LONGEST_WAIT = 300  # The Hugging Face Hub counts requests over five minutes.

# The callers of `translated` tell the store's answers apart by these numbers.
OTHER_VERSION = errno.ESTALE
PAST_THE_END = errno.ERANGE
_UNEXPLAINED = errno.EPROTO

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
}
_LASTING = {*_ERRNO_OF_STATUS.values(), *_ERRNO_OF_CLASS.values(), errno.ENOTSUP}
_ERRNO_OF_CLASS |= {
    TimeoutError: errno.ETIMEDOUT,
    ConnectionRefusedError: errno.ECONNREFUSED,
    ConnectionError: errno.ECONNRESET,
}
# A wrong option or a missing package, which no store is to blame for.
_MISTAKES = (ImportError, NotImplementedError, TypeError, ValueError)
# S3 says these with a 400 or a 503, and its clients put the code in brackets.
_S3_THROTTLE = re.compile(r"occurred \([\w.]*(Throttl|SlowDown|RequestTimeout|LimitExceeded)")


def store_error(number: int, cause: str, name: str, retry_after: float | None = None) -> OSError:
    """An error in our own words, which `translated` lets through.

    With `retry_after`, the store asks us to slow down, and to wait for at least so many seconds.
    """
    error = OSError(number, cause, name)
    vars(error).update(is_translated=True, retry_after=retry_after)
    return error


def ranges_ignored(name: str) -> OSError:
    cause = (
        "the server ignores requests for byte ranges, so the file can only be read in order: "
        "put simplecache:: before its address"
    )
    return store_error(errno.ENOTSUP, cause, name)


def ended_early(name: str) -> OSError:
    return store_error(errno.EIO, "the store sent fewer bytes than the file has", name)


def translated(url: str, name: str, request: Callable[[], Result]) -> Result:
    """The result of a request about the file `name`, which was reached through `url`."""
    try:
        return request()
    except Exception as error:
        if isinstance(error, TypedRecordError) or hasattr(error, "is_translated"):
            raise
        ours = _translate(error, url, name).with_traceback(error.__traceback__)
    vars(ours)["is_translated"] = True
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
        number, said = _ERRNO_OF_STATUS.get(status, errno.EIO), " ".join(map(str, chain))
        is_vague = isinstance(error, FileNotFoundError)
        cause = f"HTTP {status}" if is_vague else f"HTTP {status}, {cause}"
        wait = max(map(_retry_after, chain))
        if status == HTTPStatus.TOO_MANY_REQUESTS or wait or _S3_THROTTLE.search(said):
            return store_error(errno.EBUSY, cause, name, wait)
        if "occurred (400)" in said:  # S3's answer to HEAD has no body, so it may be a throttle.
            number = _UNEXPLAINED
    elif str(error).startswith("Forbidden: "):  # gcsfs gives a 403 no status and no number.
        number = errno.EACCES
    elif kind := next((kind for kind in _ERRNO_OF_CLASS if isinstance(error, kind)), None):
        number = _ERRNO_OF_CLASS[kind]
    elif mistake := next((kind for kind in _MISTAKES if isinstance(error, kind)), None):
        return mistake(f"{name}: {without_secrets_of(url, str(error))}")
    elif isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        number = error.errno
    else:
        number = errno.EIO
    return OSError(number, os.strerror(number) if number == errno.ENOENT else cause, name)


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


def _retry_after(error: Exception) -> float:
    response = getattr(error, "response", error)
    if isinstance(response, dict):
        headers = response.get("ResponseMetadata", {}).get("HTTPHeaders")
    else:
        headers = getattr(response, "headers", None)
    found = (value for key, value in (headers or {}).items() if key.lower() == "retry-after")
    text = str(next(found, ""))
    if date := parsedate_tz(text):
        return max(mktime_tz(date) - time.time(), 0)
    return float(text) if text.isdecimal() else 0


def is_refusal(error: OSError) -> bool:
    """Whether the store gave an answer that, for a name that is not there, may stand for "absent".

    Stores say 403 to those who may not list them, and some servers say 400 or 401.
    """
    return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EINVAL, _UNEXPLAINED)


class RetryPolicy:
    """Counts the failures of one request, and waits between its attempts."""

    def __init__(self) -> None:
        self._pauses, self._busy_pauses = iter(RETRY_PAUSES), iter(BUSY_PAUSES)

    def wait_or_raise(self, error: OSError) -> None:
        asked = getattr(error, "retry_after", None)
        pause = next(self._pauses if asked is None else self._busy_pauses, None)
        is_lasting = error.errno in _LASTING or hasattr(error, "was_retried")
        if pause is None or is_lasting or (asked or 0) > _LONGEST_WAIT:
            vars(error)["was_retried"] = True  # So that a policy around this one adds no attempts.
            raise error
        # Workers that were turned away together should not come back together.
        time.sleep((asked or 0) + pause * secrets.SystemRandom().uniform(0.75, 1.25))


def retried(request: Callable[[], Result]) -> Result:
    """For a request that can be made twice."""
    policy = RetryPolicy()
    while True:
        try:
            return request()
        except OSError as error:
            policy.wait_or_raise(error)
