"""Reaching the file system behind a URL."""

import os
from contextlib import suppress
from typing import Any

from nervure._secrets import redacted, without_login
from nervure.errors import MissingExtraError

_EXTRAS = {"s3fs": "s3", "pyarrow": "io"}
_PATIENCE = 20  # seconds for a server's first answer


def speaks(fs: Any, protocol: str) -> bool:
    return protocol in ([fs.protocol] if isinstance(fs.protocol, str) else fs.protocol)


def connected(url: str) -> tuple[Any, str]:
    """The file system of `url`, and the path inside it."""
    import fsspec

    s3, options = url.startswith(("s3://", "s3a://")), {}
    if s3 and "@" in (without_login(url).partition("://")[2].partition("/")[0]):
        raise ValueError("an S3 URL takes no login; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    if s3 and "config_kwargs" not in fsspec.config.conf.get("s3", {}):
        # Three attempts, or $AWS_MAX_ATTEMPTS. The default takes up to 15 s to report a closed port.
        options["config_kwargs"] = {"retries": {"mode": os.environ.get("AWS_RETRY_MODE", "standard")}}
    try:
        fs, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        extra = _EXTRAS.get((getattr(error.__cause__ or error, "name", None) or "").partition(".")[0])
        advice = f"this kind of URL needs pip install 'nervure[{extra}]'" if extra else error
        raise MissingExtraError(f"{redacted(url)}: {advice}") from None
    except OSError as error:
        if "libhdfs" not in str(error) and "libjvm" not in str(error):
            raise
        raise OSError(
            "HDFS needs Java and Hadoop's libhdfs; set JAVA_HOME, HADOOP_HOME, CLASSPATH"
        ) from error
    fs.invalidate_cache()  # file systems are shared, and remember listings that another process has outdated
    if speaks(fs, "s3"):
        _check_bucket(fs, path.partition("/")[0])
    return fs, path


def _check_bucket(fs: Any, bucket: str) -> None:
    """s3fs takes a missing bucket for a missing file, and on the way to a write it would create one."""
    try:
        with suppress(PermissionError):  # one may be allowed its objects, and not the bucket itself
            fs.call_s3("head_bucket", Bucket=bucket, timeout=_PATIENCE)
    except FileNotFoundError:
        raise OSError(f"there is no bucket {bucket!r}; create it first") from None
    except TimeoutError:
        raise OSError(f"the server gave no answer in {_PATIENCE} s") from None
