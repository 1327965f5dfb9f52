"""`scoring: expected` on real vLLM: `make test-vllm`."""

import pytest

from benchmarks.cpu_vllm import ONE_LOGICAL_GPU
from benchmarks.expected_scores import TOLERANCE, measure, rows_of

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1500)]


def test_expected_scores_are_those_of_the_logits_in_a_tenth_of_the_tokens(tmp_path, monkeypatch):
    for name, value in ONE_LOGICAL_GPU.items():
        monkeypatch.setenv(name, value)
    found = measure("vllm", tmp_path / "run")
    print(*rows_of("vllm", found), sep="\n")
    assert found.num_scores == 2 * (7 + 1)
    assert found.error < TOLERANCE < found.error_of_written_letter
    assert 10 * found.tokens["seven"].expected <= found.tokens["seven"].reasoned
