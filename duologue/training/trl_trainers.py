"""DPO and GRPO on TRL's trainers, which compute the losses. They are given our own tokens."""

import logging
import random
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import datasets
import torch
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer

from duologue.config.training import RewardValidation
from duologue.errors import Failure, InputError
from duologue.hashing import derive_seed
from duologue.training.conversations import record_score
from duologue.training.examples import Example, Examples, end_of_turn
from duologue.training.model import load_tokenizer
from duologue.training.rewards import Drawn
from duologue.training.trainers import SavesAdapter, Scoring
from duologue.training.trial import Step, Trial
from duologue.training.workers import from_all_workers, own_share, rank

# After this many steps in a row without a single reward, the trial fails.
MAX_UNREWARDED_STEPS = 3
# It would print a whole prompt for each missing reward, which the table `rewards` records.
logging.getLogger("trl.trainer.grpo_trainer").setLevel(logging.ERROR)


class _Offline(SavesAdapter):
    """Sends nothing to Hugging Face, and writes no model card."""

    def _send_telemetry(self) -> None:
        pass

    def create_model_card(self, *_: Any, **__: Any) -> None:
        pass


def _pairs(examples: Sequence[Example]) -> datasets.Dataset:
    return datasets.Dataset.from_dict(
        {
            "prompt_ids": [one.ids[: one.first_target] for one in examples],
            "chosen_ids": [one.ids[one.first_target :] for one in examples],
            "rejected_ids": [one.rejected for one in examples],
        }
    )


class DpoTrainer(_Offline, DPOTrainer):
    """The reference is a frozen copy of the adapter as it was before the first step."""

    def __init__(
        self, trial: Trial, examples: Examples, _: object, model: Any, arguments: dict[str, Any]
    ) -> None:
        self.trial, self._held_out, config = trial, examples.held_out, trial.config
        super().__init__(
            model,
            # Pairs that are too long have been left out, so none is cut.
            args=DPOConfig(**arguments, beta=config.beta, max_length=None),
            train_dataset=_pairs(examples.training),
            processing_class=load_tokenizer(trial.base),
        )

    def _prepare_dataset(self, dataset: Any, *_: Any, **__: Any) -> Any:
        return dataset

    def validate(self, model: Any, check: Step) -> None:
        loader = self.get_eval_dataloader(_pairs(self._held_out))
        found = self.evaluation_loop(loader, "Validation", prediction_loss_only=True)
        check.held_out_loss = found.metrics["eval_loss"]
        self._metrics["eval"].clear()


class GrpoTrainer(_Offline, GRPOTrainer):
    """Draws replies with no grammar, so that they come from the policy that the loss assumes.

    A row of its dataset is only an example's number.
    """

    def __init__(
        self,
        trial: Trial,
        examples: Examples,
        scoring: Scoring,
        model: Any,
        arguments: dict[str, Any],
    ) -> None:
        self.trial, self._examples, self._scoring = trial, examples, scoring
        config, tokenizer, self._num_unrewarded = trial.config, load_tokenizer(trial.base), 0
        use_vllm = not arguments["use_cpu"] if config.use_vllm is None else config.use_vllm
        if use_vllm and not find_spec("vllm"):
            raise InputError(
                "train.use_vllm: vLLM is not installed on the trainer's node. Install Duologue's "
                "extra vllm there, or set it to false to draw with transformers, which is slower."
            )
        if use_vllm and not torch.distributed.is_initialized():
            # vLLM would start a TCP store of its own, which listens on every address.
            store = f"file://{arguments['output_dir']}/store"
            backend = "gloo" if arguments["use_cpu"] else "nccl"
            torch.distributed.init_process_group(backend, store, rank=0, world_size=1)
        ends = model.generation_config.eos_token_id
        end = end_of_turn(tokenizer, trial.base.chat_template_kwargs)
        ends = [end, *(ends if isinstance(ends, list) else [ends])]
        model.generation_config.eos_token_id = [one for one in ends if one is not None]
        longest = max(len(one.ids) for one in (*examples.training, *examples.held_out))
        settings = {
            # TRL counts replies, and the config counts prompts.
            "gradient_accumulation_steps": config.gradient_accumulation * config.num_generations,
            "num_generations": config.num_generations,
            "beta": config.beta,
            "loss_type": config.loss_type,
            "temperature": config.temperature,
            "max_completion_length": config.max_tokens,
            "mask_truncated_completions": False,
            "scale_rewards": "group",
            "disable_dropout": True,
            "use_vllm": use_vllm,
            "vllm_mode": "colocate",
            "vllm_gpu_memory_utilization": config.vllm_gpu_memory_utilization,
            "vllm_max_model_length": longest + config.max_tokens,
        }
        numbers = [str(number) for number in range(len(examples.training))]
        super().__init__(
            model,
            self._rewards,
            GRPOConfig(**arguments | settings),
            datasets.Dataset.from_dict({"prompt": numbers}),
            processing_class=tokenizer,
        )

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict[str, Any]]:
        return [self._examples.training[int(number)].ids.tolist() for number in prompts], None, {}

    def _get_train_sampler(self, dataset: Any = None) -> Any:
        return _OrderByEpoch(super()._get_train_sampler(dataset), self)

    def _drawn(self, examples: Sequence[Example], replies: Sequence[list[int]]) -> list[Drawn]:
        texts = self.processing_class.batch_decode(replies, skip_special_tokens=True)
        return [
            Drawn(example.chat, text, ids[-1] not in self.eos_token_ids)
            for example, text, ids in zip(examples, texts, replies, strict=True)
            if example.chat
        ]

    def _rewards(
        self, prompts: list[str], completion_ids: list[list[int]], **_: Any
    ) -> list[float | None]:
        """The only reward function: with several, TRL would count a missing reward as 0."""
        examples = [self._examples.training[int(number)] for number in prompts]
        step, config = self.state.global_step + 1, self.trial.config
        rewards = self._scoring.reward(
            self.model.eval(), self._drawn(examples, completion_ids), step
        )
        self.model.train()
        has_any = any(from_all_workers(any(one is not None for one in rewards)))
        self._num_unrewarded = 0 if has_any else self._num_unrewarded + 1
        if self._num_unrewarded == MAX_UNREWARDED_STEPS:
            raise Failure(
                "unscored",
                f"No reply got a reward in {MAX_UNREWARDED_STEPS} steps. See the table rewards.",
            )
        if config.reward and config.reward.shuffle:
            rng, size = (
                random.Random(derive_seed(self.trial.seed, step, rank())),
                config.num_generations,
            )
            groups = (rewards[start : start + size] for start in range(0, len(rewards), size))
            return [one for group in groups for one in rng.sample(group, size)]
        return rewards

    def validate(self, model: Any, check: Step) -> None:
        """The mean reward of replies to the held-out prompts."""
        config, rewards = self.trial.config, list[float | None]()
        validation = config.validation
        assert isinstance(validation, RewardValidation)
        own, size = own_share(self._examples.held_out), config.batch_size * config.num_generations
        examples = [one for one in own for _ in range(validation.samples)]
        torch.manual_seed(derive_seed(self.trial.seed, "validation", rank()))
        batches = (examples[start : start + size] for start in range(0, len(examples), size))
        replies = [
            reply
            for batch in batches
            for reply in self._generate_single_turn(
                [one.ids.tolist() for one in batch], None, {}, 1
            )[0]
        ]
        if examples:
            drawn = self._drawn(examples, replies)
            rewards = self._scoring.reward(model.eval(), drawn, check.step, held_out=True)
        every = [one for share in from_all_workers(rewards) for one in share]
        record_score(check, every, validation.min_scored)


class _OrderByEpoch(torch.utils.data.Sampler[int]):
    """TRL's sampler would begin again with the first epoch's order when a trial resumes."""

    def __init__(self, sampler: Any, trainer: GrpoTrainer) -> None:
        self._sampler, self._trainer = sampler, trainer

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[int]:
        trial, step = self._trainer.trial, self._trainer.state.global_step
        epoch = step // trial.config.steps_per_epoch(self._sampler.num_samples)
        self._sampler.generator.manual_seed(derive_seed(trial.seed, "order", epoch))
        return iter(self._sampler)
