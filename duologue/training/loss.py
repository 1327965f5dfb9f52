"""Batches, and the cross-entropy of their targets. In names, b is rows, t tokens, v vocabulary."""

from collections.abc import Sequence
from typing import Any

import torch

from duologue.training.examples import Example

IGNORED = -100


def collate(examples: Sequence[Example]) -> dict[str, Any]:
    """Asks for no logits before the first target: most tokens are prompt, and logits are large."""
    width = max(len(example.ids) for example in examples)
    ids_bt = torch.zeros((len(examples), width), dtype=torch.long)
    mask_bt, labels_bt = torch.zeros_like(ids_bt), torch.full_like(ids_bt, IGNORED)
    for row, (ids, first_target, *_) in enumerate(examples):
        ids_bt[row, : len(ids)] = torch.tensor(ids)
        mask_bt[row, : len(ids)] = 1
        labels_bt[row, first_target : len(ids)] = ids_bt[row, first_target : len(ids)]
    start = min(example.first_target for example in examples) - 1
    return {
        "input_ids": ids_bt,
        "attention_mask": mask_bt,
        "labels": labels_bt[:, start:],
        "logits_to_keep": width - start,
    }


def token_loss(
    outputs: Any, labels_bt: torch.Tensor, num_items_in_batch: torch.Tensor | int = 1
) -> torch.Tensor:
    """Trainer gives the number of targets in the whole step, so that all tokens weigh the same."""
    logits_btv = outputs.logits[:, -labels_bt.shape[1] : -1]
    is_target_bt = labels_bt[:, 1:] != IGNORED
    total = torch.nn.functional.cross_entropy(
        logits_btv[is_target_bt].float(), labels_bt[:, 1:][is_target_bt], reduction="sum"
    )
    return total / num_items_in_batch


@torch.no_grad()
def summed_loss(model: Any, examples: Sequence[Example], batch_size: int) -> tuple[float, int]:
    """The loss over all targets, and their number."""
    ordered = sorted(examples, key=lambda example: len(example.ids))
    total = 0.0
    for start in range(0, len(ordered), batch_size):
        batch = {
            name: value.to(model.device) if torch.is_tensor(value) else value
            for name, value in collate(ordered[start : start + batch_size]).items()
        }
        labels_bt = batch.pop("labels")
        total += token_loss(model(**batch, use_cache=False), labels_bt).item()
    return total, sum(len(example.ids) - example.first_target for example in examples)
