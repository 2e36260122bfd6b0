"""The process's one S3 client, with boto3's usual settings for credentials and endpoint."""

import os
import re
import threading
from functools import cache
from typing import Any
from urllib.parse import unquote_plus
from xml.etree import ElementTree

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import NoCredentialsError

ATTEMPTS = 5
CONNECTIONS = 64
_building = threading.Lock()


def client() -> Any:
    with _building:  # Or each thread's first call would build its own.
        return build_client()


@cache
def build_client() -> Any:
    core = botocore.session.get_session()
    if "AWS_METADATA_SERVICE_NUM_ATTEMPTS" not in os.environ:
        # When all of a node's workers ask for its role at once, one try of a second is too few.
        core.set_config_variable("metadata_service_num_attempts", 3)
    session = boto3.Session(botocore_session=core)
    if session.get_credentials() is None:
        raise NoCredentialsError  # A client built without them would stay so.
    config = Config(
        retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
        max_pool_connections=CONNECTIONS,
        # Many stores other than Amazon's refuse the optional checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    built = session.client("s3", config=config)
    # The star puts it before botocore's own handlers, one of which parses the whole page.
    built.meta.events.register("before-parse.*.ListObjectsV2", _parse_objects)
    return built


def _parse_objects(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """Replace a page's `Contents` with `Objects`: the key, size and ETag of each.

    botocore takes longer to parse a page than S3 to send it. Even a bare XML parser would be
    most of the cost of listing.
    """
    if b"</ListBucketResult>" not in response_dict["body"][-100:]:
        return  # An error or a broken transfer, which botocore reports or tries again.
    head, _, rest = response_dict["body"].decode().partition("<Contents>")
    contents, _, tail = rest.rpartition("</Contents>")
    response_dict["body"] = (head + tail).encode()
    contents = contents.replace("&#34;", '"').replace("&quot;", '"')
    keys, sizes, etags = (
        re.findall(f"<{name}>([^<]*)", contents) for name in ("Key", "Size", "ETag")
    )
    if "&" in contents:
        keys = [ElementTree.fromstring(f"<a>{key}</a>").text for key in keys]
    if "<EncodingType>url<" in head + tail and ("%" in contents or "+" in contents):
        keys = list(map(unquote_plus, keys))
    objects = zip(keys, map(int, sizes), etags, strict=True)
    customized_response_dict["Objects"] = list(objects)
