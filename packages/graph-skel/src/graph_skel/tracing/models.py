"""Loading a Hugging Face model to trace, and turning a prompt into its tokens."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from graph_skel.errors import GraphSkelError, OptionError
from graph_skel.files import check_model_folder
from graph_skel.tracing.layouts import require_layout

#: Work grows with the length for every neuron, and attention patterns with its square.
MAX_TOKENS = 512


@dataclass(frozen=True)
class LoadedModel:
    """A causal language model in float32 with eager attention, and its tokenizer."""

    name: str
    network: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase

    def encode(self, prompt: str) -> list[int]:
        """The prompt's tokens, after a start token.

        Models park attention and huge activations on the first position. With a start token
        there, that position is the same for every prompt, and no word is lost to it.
        """
        tokenizer = self.tokenizer
        ids: list[int] = tokenizer(prompt, add_special_tokens=False, verbose=False)["input_ids"]
        start = self._start_token()
        openers = {*tokenizer.all_special_ids} - {tokenizer.unk_token_id} | {start}
        if not ids or ids[0] not in openers:
            ids.insert(0, start)
        if len(ids) < 2:
            raise OptionError("the prompt has no tokens besides the start token")
        self.check(ids)
        return ids

    def check(self, token_ids: Sequence[int]) -> None:
        """Refuse tokens that the model cannot take."""
        limit = min(MAX_TOKENS, self.network.config.max_position_embeddings)
        if not 0 < len(token_ids) <= limit:
            raise OptionError(f"the prompt has {len(token_ids):,} tokens; the limit is {limit:,}")
        if not all(0 <= token < self.network.config.vocab_size for token in token_ids):
            raise OptionError(f"the prompt has tokens that {self.name} does not know")

    def decode(self, token_ids: Sequence[int]) -> list[str]:
        """The text of each token."""
        return [self.tokenizer.decode([token]) for token in token_ids]

    def pieces(self, token_ids: Sequence[int]) -> list[str]:
        """What each token adds to the text. A character of several tokens goes to the last."""
        done, pieces = 0, []
        for end in range(1, len(token_ids) + 1):
            text = self.tokenizer.decode(list(token_ids[:end]), clean_up_tokenization_spaces=False)
            pieces.append(text.rstrip("\N{REPLACEMENT CHARACTER}")[done:])
            done += len(pieces[-1])
        return pieces

    def _start_token(self) -> int:
        # A chat model's own start token opens a turn. Plain text follows the document separator.
        tokenizer = self.tokenizer
        separator = tokenizer.get_added_vocab().get("<|endoftext|>")
        for token in (separator, tokenizer.bos_token_id, tokenizer.eos_token_id):
            if token is not None:
                return int(token)
        raise GraphSkelError(f"the tokenizer of {self.name} has no start or end token")


@contextmanager
def memory_errors() -> Iterator[None]:
    """Raise torch's failures to allocate, on any device, as `MemoryError`."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error):
            raise MemoryError(str(error)) from error
        raise


@memory_errors()
def load_model(name: str, device: str | None = None) -> LoadedModel:
    """Load safetensors weights, and no remote code. An unknown layout is refused first."""
    place = _device(device)
    try:
        check_model_folder(name)
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        require_layout(config.model_type)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        network, report = AutoModelForCausalLM.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            attn_implementation="eager",
            use_safetensors=True,
            output_loading_info=True,
            trust_remote_code=False,
        )
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise GraphSkelError(f"cannot load the model {name}: {reason}") from error
    if missing := report["missing_keys"]:  # transformers would fill them with noise
        raise GraphSkelError(f"cannot load the model {name}: it has no weights for {min(missing)}")
    return LoadedModel(name, network.to(place).requires_grad_(False), tokenizer)


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(
            0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise OptionError(f'cannot use the device "{name}": {reason}') from error
