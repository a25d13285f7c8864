"""Owns a model in the library."""

import itertools
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from sailfin import _native
from sailfin._images import with_urls
from sailfin.inputs import Conversation, TextPrompt
from sailfin.lora.request import LoRARequest

# Between two calls, Ctrl-C can get through.
CONVERSATIONS_PER_CALL = 256

handles = itertools.count()


class Model:
    def __init__(self, keywords: Mapping[str, object]) -> None:
        _native.entry_point()  # Without the library, closing would fail too.
        self.handle = next(handles)
        self._process = os.getpid()
        self._keywords = keywords
        self._lora_ids: dict[tuple[str, int, str], int] = {}
        self._lora_lock = threading.Lock()
        # This also runs when the model becomes garbage, and when Python exits.
        self.close = weakref.finalize(self, _close, self.handle, self._process)
        try:
            folder = self.call("configure", keywords=keywords)
            if not os.path.isdir(folder):
                folder = _native.call_in_child("download", keywords=keywords)
            facts = self.call_on_thread("load", folder=folder)
        except BaseException:
            self.close()
            raise
        self.sampling_defaults: dict[str, Any] = facts["sampling_defaults"]
        self.tokenizer_config: dict[str, str] = facts["tokenizer_config"]

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._process

    def call(self, operation: str, /, **arguments: object) -> Any:
        self._check_process()
        return _native.call(operation, model=self.handle, **arguments)

    def call_on_thread(self, operation: str, /, **arguments: object) -> Any:
        self._check_process()
        return _native.call_on_thread(operation, model=self.handle, **arguments)

    def lora_ids(self, loras: Sequence[LoRARequest | None]) -> list[int | None]:
        """What the library calls each, once it has those that are new or to be read anew."""
        for lora in loras:
            if not isinstance(lora, LoRARequest | None):
                raise TypeError(f"lora_request must be a sailfin.LoRARequest, not {type(lora)}")
        ids = {lora: self._lora_id(lora) for lora in dict.fromkeys(loras) if lora}
        return [ids[lora] if lora else None for lora in loras]

    def render(
        self,
        conversations: Sequence[Conversation],
        tools: Sequence[Mapping[str, Any]] | None,
        variables: Mapping[str, Any] | None,
        **settings: object,
    ) -> list[TextPrompt]:
        variables = {**(variables or {}), **({} if tools is None else {"tools": tools})}
        prompts: list[TextPrompt] = []
        for start in range(0, len(conversations), CONVERSATIONS_PER_CALL):
            some = list(map(with_urls, conversations[start : start + CONVERSATIONS_PER_CALL]))
            prompts += self.call("render", conversations=some, variables=variables, **settings)
        return prompts

    def _lora_id(self, lora: LoRARequest) -> int:
        key = lora.name, lora.adapter_id, lora.path
        self._check_process()
        with self._lora_lock:
            if lora.load_inplace or key not in self._lora_ids:
                path = lora.path
                if not os.path.isdir(path):
                    path = _native.call_in_child(
                        "download_lora", keywords=self._keywords, path=path
                    )
                self._lora_ids[key] = self.call_on_thread("load_lora", name=lora.name, path=path)
            return self._lora_ids[key]

    def _check_process(self) -> None:
        if self.is_inherited:
            raise RuntimeError(
                "this LLM was made before a fork, which does not copy its threads; make it in the "
                'process that uses it, and start processes with multiprocessing\'s "spawn" method'
            )

    def __reduce__(self) -> str:
        raise TypeError("an LLM cannot be pickled or copied; make one in each process")


def _close(handle: int, process: int) -> None:
    if os.getpid() == process:
        _native.call("close", model=handle)
