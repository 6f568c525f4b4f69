"""Questions to tokens and tokens to text, the same way for every command."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from PIL import Image
from torch import Tensor

from fastgrpo.data import Question
from fastgrpo.data.images import Picture, shrunk
from fastgrpo.data.question import IMAGE_MARKER
from fastgrpo.errors import UserError, raise_all
from fastgrpo.policy.families import family_of

MAX_ASPECT_RATIO = 100  # Qwen's processors refuse thinner images


@dataclass(frozen=True, eq=False)
class Prompt:
    question: Question
    ids: Tensor  # [P]
    positions: Tensor  # [P], or [3,P] under multimodal RoPE

    @cached_property
    def next_position(self) -> int:
        return int(self.positions.max()) + 1


class Prompter:
    """A model's processor and chat template."""

    def __init__(self, processor: Any, config: Any, max_pixels: int, stop_tokens: Sequence[int]) -> None:
        self.processor, self.tokenizer, self.config = processor, tokenizer_of(processor), config
        self.sees = processor is not self.tokenizer
        self.max_pixels, self.stop_tokens = max_pixels, tuple(stop_tokens)
        self._image_tokens = family_of(config).limit_pixels(processor, config, max_pixels)  # None if unknown
        # The prompt and the vision pass ask for the same inputs, one right after the other.
        self._process = lru_cache(maxsize=1)(self._process_afresh)

        markers: tuple[str, ...] = ("image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id")
        markers += ("boi_token_id", "eoi_token_id", "audio_token_id")
        placeholders = [token for name in markers if (token := getattr(config, name, None)) is not None]
        padding = range(len(self.tokenizer), config.get_text_config().vocab_size)
        self.banned_tokens = tuple(sorted({*placeholders, *padding}))
        control = [*self.tokenizer.convert_ids_to_tokens([*placeholders, *stop_tokens])]
        self._control = re.compile("|".join(re.escape(token) for token in control if token))

        opening = self.render("?", 0)
        before, _, after = self.render("?", 0, reply="\0").partition("\0")
        # As in transformers: a template that does not write the first token leaves it to the tokenizer.
        self.adds_special_tokens = self.sees and not opening.startswith(self.tokenizer.bos_token or "")
        self._opens_think = opening.rstrip().endswith("<think>")
        self._reply_lead = before.removeprefix(opening) if before.strip() == opening.strip() else ""
        closing = [token for token in self._encode(after) if token in stop_tokens]
        self._reply_end = (closing or stop_tokens)[0]

    def inputs(self, question: Question) -> Mapping[str, Tensor]:
        """What the model's own forward pass takes."""
        return self._process(question.prompt(), question.images)

    def pixels(self, picture: Picture) -> Image.Image:
        """What the processor is given."""
        return _thicken(picture.open() if self._image_tokens else shrunk(picture.open(), self.max_pixels))

    def pixel_settings(self) -> dict[str, Any]:
        """What another copy of the image processor needs to be told."""
        return {key: self.processor.image_processor.to_dict()[key] for key in family_of(self.config).pixel_settings}

    def check(self, questions: Sequence[Question], max_tokens: int) -> None:
        """Refuse the prompts that the model cannot take. None is ever cut."""
        template = len(self._encode(self.render("", 0)))
        problems = []
        for question in questions:
            text = question.prompt().replace(IMAGE_MARKER, "")
            # A token is at least a byte, so most rows pass without being processed.
            bound = template + len(text.encode()) + len(question.images) * (self._image_tokens or max_tokens)
            if question.images and not self.sees:
                problems.append(f"{question.origin}: has an image, and this model reads only text. Use another model.")
            elif found := self._control.search(" ".join([text, *question.worked_responses()])):
                problems.append(f"{question.origin}: '{found[0]}' is a control token of this model. Remove it.")
            elif bound > max_tokens and (length := self.inputs(question)["input_ids"].shape[1]) > max_tokens:
                problems.append(
                    f"{question.origin}: the prompt has {length} tokens with its images. Shorten it, "
                    f"lower --max-pixels, or raise --max-prompt-tokens from {max_tokens}."
                )
        raise_all(problems)

    def response_tokens(self, text: str) -> tuple[int, ...]:
        """The tokens of a whole reply, as the model would have to write them."""
        text = text.removeprefix("<think>") if self._opens_think else self._reply_lead + text
        return (*self._encode(text), self._reply_end)

    def response_text(self, tokens: Sequence[int]) -> str:
        body = tokens[:-1] if tokens[-1] in self.stop_tokens else tokens
        return "<think>" * self._opens_think + str(self.tokenizer.decode(list(body))).strip()

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def render(self, text: str, images: int, reply: str | None = None) -> str:
        content: list[dict[str, str]] = []
        for index, part in enumerate(text.split(IMAGE_MARKER, images)):
            content += [{"type": "image"}] * bool(index)
            content += [{"type": "text", "text": part}] if part or not images else []
        turns = [{"role": "user", "content": content if self.sees else text}]
        if reply is not None:
            turns.append({"role": "assistant", "content": [{"type": "text", "text": reply}] if self.sees else reply})
        if not self.processor.chat_template:
            raise UserError("This model has no chat template. Use its instruction-tuned version.")
        return str(self.processor.apply_chat_template(turns, add_generation_prompt=reply is None, tokenize=False))

    def _process_afresh(self, text: str, pictures: tuple[Picture, ...]) -> Mapping[str, Tensor]:
        images = [self.pixels(picture) for picture in pictures]
        inputs: Mapping[str, Tensor] = self.processor(
            text=[self.render(text, len(images))],
            **({"images": [images]} if images else {}),
            add_special_tokens=self.adds_special_tokens,
            return_tensors="pt",
        )
        return inputs


def tokenizer_of(processor: Any) -> Any:
    """A text-only model's processor is its tokenizer."""
    return getattr(processor, "tokenizer", processor)


def _thicken(image: Image.Image) -> Image.Image:
    least = -(-max(image.size) // MAX_ASPECT_RATIO)
    if min(image.size) >= least:
        return image
    canvas = Image.new("RGB", (max(image.width, least), max(image.height, least)), "white")
    canvas.paste(image)
    return canvas
