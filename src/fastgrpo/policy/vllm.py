"""Sampling on a vLLM server, which can divide one model among devices. Written against vLLM 0.36.0."""

import json
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import openai
import torch

from fastgrpo import ranks
from fastgrpo.data.messages import user_message
from fastgrpo.errors import UserError
from fastgrpo.policy import adapters
from fastgrpo.policy.learner import Learner
from fastgrpo.policy.prompts import Prompt
from fastgrpo.policy.sampler import Draft, Request, Sample
from fastgrpo.settings import TrainSettings

PATIENCE = 3600.0  # seconds for one group, or for loading the weights
GROUPS_AT_ONCE = 256
# Each is given, or the server would take it from the checkpoint.
UNSHAPED = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0, "watermarking": False}
UNSHAPED |= {"presence_penalty": 0.0, "frequency_penalty": 0.0}


class Server:
    def __init__(self, settings: TrainSettings) -> None:
        self._settings, self._url = settings, str(settings.vllm).rstrip("/").removesuffix("/v1")
        self._client = openai.OpenAI(base_url=self._url, api_key="none", timeout=PATIENCE)
        config = self._call("/server_info?config_format=json")["vllm_config"]["model_config"]
        if config["logprobs_mode"] != "processed_logprobs":
            raise UserError(f"Start the vLLM server at {self._url} with --logprobs-mode processed_logprobs.")
        self._name, self._dtype = self._call("/v1/models")["data"][0]["id"], torch.float32
        if "float32" not in config["dtype"]:
            self._dtype = torch.bfloat16

    def sample(self, learner: Learner, requests: Iterable[Request]) -> Iterator[Draft]:
        """From the learner's weights as they are now."""
        ranks.lead(partial(self._send, learner.host_copy(self._dtype)))
        asked = [(learner.policy.prompt(request.question), request.seed) for request in requests]
        pool = ThreadPoolExecutor(GROUPS_AT_ONCE)
        try:
            for index, reply in enumerate(pool.map(lambda each: self._ask(learner, *each), asked)):
                yield Draft(index, asked[index][0], self._samples(learner, asked[index][0], reply))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _send(self, model: Any) -> None:
        """Through the run's folder, which the server must see under the same path."""
        folder = (self._settings.out / ".vllm-weights").resolve()
        adapters.merge(model, self._dtype)
        try:
            model.save_pretrained(folder)
            self._call("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}})
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if not self._call("/reset_prefix_cache?reset_running_requests=true", {})["success"]:
            raise UserError(f"{self._url} could not clear its prefix cache. Give this run a server of its own.")
        self._call("/reset_mm_cache", {})
        self._call("/reset_encoder_cache", {})

    def _ask(self, learner: Learner, prompt: Prompt, seed: tuple[int, ...]) -> Any:
        settings, prompter = self._settings, learner.policy.prompter
        request = {
            "model": self._name,
            # Text and images, not our ids: the server expands each image's one placeholder itself.
            "messages": [user_message(prompt.question, prompter.pixels)],
            "mm_processor_kwargs": prompter.pixel_settings() or None,
            "add_special_tokens": prompter.adds_special_tokens,
            "n": settings.rollouts,
            "seed": int(np.random.default_rng(seed).integers(2**62)),
            "temperature": settings.temperature,
            "max_completion_tokens": settings.max_new_tokens,
            "min_tokens": settings.min_new_tokens,
            "stop_token_ids": list(prompter.stop_tokens),
            "logit_bias": dict.fromkeys(map(str, prompter.banned_tokens), -100),
            "logprobs": True,
            "return_token_ids": True,
        }
        return self._call("/v1/chat/completions", request | UNSHAPED)

    def _samples(self, learner: Learner, prompt: Prompt, reply: Any) -> list[Sample]:
        if reply["prompt_token_ids"] != prompt.ids.tolist():
            raise UserError(
                f"{prompt.question.origin}: vLLM made {len(reply['prompt_token_ids'])} prompt tokens, which differ "
                f"from our {len(prompt.ids)}, so the loss would be wrong. Serve the same model as --model, with "
                "--chat-template-content-format openai."
            )
        samples = []
        for choice in reply["choices"]:
            log_probs = [token["logprob"] for token in choice["logprobs"]["content"]]
            samples.append(Sample(choice["token_ids"], log_probs))
            samples[-1].end(learner.policy.prompter)
        return samples

    def _call(self, path: str, body: Any = None) -> Any:
        try:
            send = self._client.get if body is None else partial(self._client.post, body=body)
            return json.loads(send(path, cast_to=bytes) or "null")
        except openai.OpenAIError as error:
            raise UserError(
                f"vLLM at {self._url} failed on {path.partition('?')[0]}. Check that it runs, "
                f"with VLLM_SERVER_DEV_MODE=1. ({error!s:.300})"
            ) from None
