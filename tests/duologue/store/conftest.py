import uuid
from urllib.request import Request, urlopen

import pytest
from moto.server import ThreadedMotoServer


@pytest.fixture(scope="module")
def s3_port():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    urlopen(Request(f"http://127.0.0.1:{port}/bucket", method="PUT")).close()
    yield port
    server.stop()


@pytest.fixture
def uri(s3_port):
    options = f"scheme=http&endpoint_override=127.0.0.1:{s3_port}&region=us-east-1"
    return f"s3://bucket/{uuid.uuid4().hex}?{options}"
