"""vLLM's worker, with dummy weights that keep Gemma 4's activations alive."""

import importlib
from typing import Any

Base: Any = importlib.import_module("vllm.v1.worker.gpu_worker").Worker


class Worker(Base):  # type: ignore[misc]
    def load_model(self, **options: Any) -> None:
        """The dummy loader draws each `layer_scalar` from ±0.001, which turns all activations to
        zero within a dozen layers. A GPU multiplies zeros at a higher clock."""
        super().load_model(**options)
        for name, buffer in self.get_model().named_buffers():
            if name.endswith(".layer_scalar"):
                buffer.fill_(1)
