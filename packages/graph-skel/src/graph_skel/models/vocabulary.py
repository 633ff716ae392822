"""Between text and a model's tokens."""

import re
from collections.abc import Sequence
from functools import cache

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from graph_skel.errors import GraphSkelError, OptionError

#: Work grows with the length for every neuron, and attention patterns with its square.
MAX_TOKENS = 512


class Vocabulary:
    """A tokenizer, with the limits of its model."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig) -> None:
        self._tokenizer, self._config = tokenizer, config.get_text_config()
        self.text, self.spell = cache(self._text), cache(self._spell)

    @property
    def max_length(self) -> int:
        """The most tokens that the model takes."""
        return int(self._config.max_position_embeddings)

    def encode(self, text: str) -> list[int]:
        """The tokens of ``text``, after a start token.

        Models park attention and huge activations on the first position. With a start token
        there, that position is the same for every prompt, and no word is lost to it.
        """
        tokenizer, ids, start = self._tokenizer, self._split(text), self._start_token()
        openers = {*tokenizer.all_special_ids} - {tokenizer.unk_token_id} | {start}
        if not ids or ids[0] not in openers:
            ids.insert(0, start)
        if len(ids) < 2:
            raise OptionError("the prompt has no tokens besides the start token")
        self.check(ids)
        return ids

    def check(self, token_ids: Sequence[int]) -> None:
        """Refuse a prompt that the model cannot take."""
        if not 0 < len(token_ids) <= (limit := min(MAX_TOKENS, self.max_length)):
            raise OptionError(f"the prompt has {len(token_ids):,} tokens; the limit is {limit:,}")
        self.check_known(token_ids)

    def check_known(self, token_ids: Sequence[int]) -> None:
        for token in token_ids:
            if not 0 <= token < self._config.vocab_size:
                raise OptionError(f"the model does not know the token with id {token}")

    def _spell(self, word: str) -> tuple[int, ...]:
        """The tokens of ``word`` in the middle of a text; none if the tokenizer lacks them."""
        # SentencePiece would add a space at the start of a text.
        before, both = self._split("\n"), self._split(f"\n{word}")
        ids = both[len(before) :] if both[: len(before)] == before else self._split(word)
        is_unknown = self._tokenizer.unk_token_id in ids and word != self._tokenizer.unk_token
        return () if is_unknown else tuple(ids)

    def token_at(self, text: str, character: int) -> tuple[int, int]:
        """The token of ``text`` that holds a character: its id, and where it starts."""
        found = self._tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        ends = [0, *(end for _, end in found["offset_mapping"])]
        at = next(at for at, end in enumerate(ends[1:]) if end > character)
        return found["input_ids"][at], ends[at]

    def as_chat(self, message: str) -> str:
        """The text of a chat in which a user says ``message``, up to the start of the answer."""
        if not self._tokenizer.chat_template:
            raise OptionError("`chat` needs a model with a chat template, and this one has none")
        special = {str(t) for t in self._tokenizer.added_tokens_decoder.values() if t.special}
        if held := [token for token in sorted(special) if token in message]:
            raise OptionError(
                f"the prompt holds the control token {held[0]}; if it is already a whole chat, "
                "leave out `chat`"
            )
        text = self._tokenizer.apply_chat_template(
            [{"role": "user", "content": message}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        # Some templates open a reasoning block regardless, and the answer comes after it.
        return re.sub(r"<think>\s*\Z", "<think>\n\n</think>\n\n", str(text))

    def pieces(self, token_ids: Sequence[int]) -> list[str]:
        """What each token adds to the text. A character of several tokens goes to the last."""
        done, pieces = 0, []
        for end in range(1, len(token_ids) + 1):
            text = self._tokenizer.decode(list(token_ids[:end]), clean_up_tokenization_spaces=False)
            pieces.append(str(text).rstrip("\N{REPLACEMENT CHARACTER}")[done:])
            done += len(pieces[-1])
        return pieces

    def is_end(self, token: int) -> bool:
        return bool(token == self._tokenizer.eos_token_id)

    def _text(self, token: int) -> str:
        return str(self._tokenizer.decode([token]))

    def _split(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _start_token(self) -> int:
        # A chat model's own start token opens a turn. Plain text follows the document separator.
        tokenizer = self._tokenizer
        separator = tokenizer.get_added_vocab().get("<|endoftext|>")
        for token in (separator, tokenizer.bos_token_id, tokenizer.eos_token_id):
            if token is not None:
                return int(token)
        raise GraphSkelError("the model's tokenizer has no start or end token")
