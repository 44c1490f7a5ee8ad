"""Downloads from S3 through obstore, which takes far less time than s3fs to load and for each request.

It knows fewer ways to sign in, so it serves only the usual case of CI: keys that are given outright.
"""

import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import obstore
from obstore.store import S3Store

_PART_BYTES = 2**16
_OPTIONS = {"key", "secret", "token", "endpoint_url"}
_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_VARIABLES = {
    *_KEY_VARIABLES,
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_CA_BUNDLE", "AWS_EC2_METADATA_DISABLED"),
}


def plain_settings(options: Mapping[str, Any]) -> dict[str, str] | None:
    """Returns obstore's settings, if s3fs's `options` and the environment give keys and nothing unusual."""
    variables = {name for name in os.environ if name.startswith("AWS_")}
    if options.keys() - _OPTIONS or variables - _VARIABLES:
        return None
    if os.path.exists(os.path.expanduser("~/.aws/config")):
        return None
    if options.keys() - {"endpoint_url"}:
        key, secret, token = map(options.get, ("key", "secret", "token"))
    else:
        key, secret, token = map(os.environ.get, _KEY_VARIABLES)
    settings = {
        "access_key_id": key,
        "secret_access_key": secret,
        "session_token": token,
        "endpoint": options.get("endpoint_url") or os.environ.get("AWS_ENDPOINT_URL"),
    }
    return {name: str(value) for name, value in settings.items() if value} if key and secret else None


class S3Reader:
    def __init__(self, bucket: str, settings: Any, timeout: float) -> None:
        client: Any = {"allow_http": True, "timeout": timedelta(seconds=timeout / 2)}
        if bundle := os.environ.get("AWS_CA_BUNDLE"):
            client["root_certificate"] = Path(bundle).read_bytes()
        self._store = S3Store(bucket, config=settings, client_options=client, retry_config={"max_retries": 0})

    def get(self, name: str, target: str, tick: Callable[[], object]) -> None:
        """Copies an object to `target`, or raises FileNotFoundError if there is none."""
        answer = obstore.get(self._store, name)
        with open(target, "wb") as file:
            for part in answer.stream(_PART_BYTES):
                file.write(part)
                tick()
