import pytest

from duologue.core.model import ChatRequest, Sampling, Schema
from duologue.serving.openai_format import request_body


@pytest.mark.parametrize("schema_in_prompt", [False, True])
def test_a_request_for_prose_carries_no_schema(schema_in_prompt):
    request = ChatRequest("Think.", Schema("thought", "", 9), " Note.", Sampling(1, 1, 1), 0, "")
    body = request_body("m", request, schema_in_prompt=schema_in_prompt)
    assert "response_format" not in body
    assert body["messages"] == [{"role": "user", "content": "Think."}]
