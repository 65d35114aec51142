"""Has subclasses of TRL's trainers that read stored datasets."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import PurePath
from typing import Any

import datasets
import numpy as np
import torch
import trl

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.hf.evaluation import EvaluationBatches, gather_uneven
from lengthwise.dataset.hf.process_loader import ModelBatch
from lengthwise.dataset.hf.stored_dataset import StoredDataset, stored_in
from lengthwise.dataset.hf.trainer import Trainer

_CHAT = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello."}]


class _TrlTrainer(Trainer):
    """TRL tokenizes, truncates and packs a dataset first. For a stored one, the build did that."""

    _config_class: type

    def _initialize(self, given: dict[str, Any]) -> None:
        if given.get("args") is None and not torch.accelerator.is_available():
            # TRL's default arguments ask for bfloat16 on a GPU, and fail without one.
            model = given["model"]
            name = PurePath(model if isinstance(model, str) else model.name_or_path).name
            given["args"] = self._config_class(f"{name}-{self._name}", use_cpu=True, bf16=False)
        stored = given["train_dataset"]
        self._stand_in = None
        if not isinstance(stored, StoredDataset):
            super()._initialize(given)
            return
        for name in ("formatting_func", "chat_template_path", "precompute_ref_log_probs"):
            if given.get(name) or getattr(given.get("args"), name, None):
                raise InputError(f"A stored dataset holds only token ids: leave out `{name}`.")
        # TRL insists on a `datasets` object, and looks at its first record. If that is a chat, it
        # makes the model stop generating at the end of a turn.
        is_chat = any(split.version.schema.task == "chat" for split in stored.splits)
        record = {"messages": _CHAT} if is_chat else {"text": ""}
        self._stand_in = datasets.Dataset.from_list([record])
        # With this option, TRL would refuse any chat template that does not mark the turns.
        is_set = getattr(given.get("args"), "assistant_only_loss", False)
        with _replaced(given["args"], "assistant_only_loss", False) if is_set else nullcontext():
            super()._initialize(given | {"train_dataset": self._stand_in})
        self.train_dataset = stored

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if dataset is self._stand_in or stored_in(dataset):
            return dataset
        return super()._prepare_dataset(dataset, *args, **kwargs)

    def _check_dataset(self, dataset: StoredDataset) -> None:
        super()._check_dataset(dataset)
        limit = self.args.max_length
        if limit in (None, type(self.args).max_length):
            return
        for split in dataset.splits:
            if (longest := max(split.version.manifest.stats(split.name).longest)) > limit:
                raise InputError(
                    f"{split.version.root} has an example of {longest:,} tokens, and only a build "
                    f"can shorten it. Build it with --max-length {limit}, or leave out "
                    "`max_length`."
                )

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """Weights each step's metrics by its size, as TRL would log their plain mean."""
        metrics = self._metrics["eval"]
        if not isinstance(dataloader, EvaluationBatches):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        metrics.clear()  # TRL leaves those of `predict` here.
        output = super().evaluation_loop(dataloader, *args, **kwargs)
        weights = dataloader.step_weights()
        for name, values in metrics.items():
            if len(values) == len(weights) and any(weights):
                metrics[name] = [float(np.average(values, weights=weights))]
        return output


class SFTTrainer(_TrlTrainer, trl.SFTTrainer):
    """This is TRL's `SFTTrainer`, for chats, prompts with answers, or text in a stored dataset.

    >>> SFTTrainer("HuggingFaceTB/SmolLM2-135M-Instruct", train_dataset="sft").train()
    """

    _config_class = trl.SFTConfig

    def _check_dataset(self, dataset: StoredDataset) -> None:
        super()._check_dataset(dataset)
        for version in (split.version for split in dataset.splits):
            if not (version.schema.causal or dataset.next_token):
                raise InputError(
                    f"SFTTrainer teaches a model to continue text, but the task of {version.root} "
                    f"is {version.schema.task}. Use DPOTrainer for preferences, or else Trainer."
                )
            has_mask = any(feature.role == "loss_mask" for feature in version.schema.features)
            if not has_mask and (self.args.assistant_only_loss or self.args.completion_only_loss):
                raise InputError(
                    f"Every token of {version.root} is in the loss. Build it with --chat or "
                    "--join, or leave out `assistant_only_loss` and `completion_only_loss`."
                )
            if has_mask and self.args.completion_only_loss is False:
                raise InputError(
                    f"The build of {version.root} has decided which tokens are in the loss: "
                    "leave out `completion_only_loss=False`."
                )


class DPOTrainer(_TrlTrainer, trl.DPOTrainer):
    """This is TRL's `DPOTrainer`, for a dataset that was built with `--preference`.

    >>> DPOTrainer("HuggingFaceTB/SmolLM2-135M-Instruct", train_dataset="pairs").train()
    """

    _config_class = trl.DPOConfig

    def _check_dataset(self, dataset: StoredDataset) -> None:
        super()._check_dataset(dataset)
        for version in (split.version for split in dataset.splits):
            if not {"chosen", "rejected"} <= {f.name for f in version.schema.features}:
                raise InputError(
                    f"DPOTrainer needs chosen and rejected answers, but the task of "
                    f"{version.root} is {version.schema.task}. Build it with --preference."
                )

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Lets TRL gather a metric for each pair, though the processes have unequal numbers."""
        if not isinstance(inputs, ModelBatch):
            return super().compute_loss(model, inputs, *args, **kwargs)
        gather = self.accelerator.gather
        pairs = None if inputs["completion_mask"].any() else 0  # The batch may be only filler.

        def gather_pairs(tensor: Any) -> Any:
            return gather_uneven(gather, tensor[:pairs]) if tensor.ndim else gather(tensor)

        with _replaced(self.accelerator, "gather", gather_pairs):
            return super().compute_loss(model, inputs, *args, **kwargs)


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
