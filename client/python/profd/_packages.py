"""The versions of the packages that bear on a training job's speed, noted as each is imported.

A search of all modules would need a moment when the imports are over, and a job that is still
running, or was killed, has had none.
"""

import functools
from typing import Any

from profd import _native
from profd._imports import when_imported

_PACKAGES = """
    PIL accelerate bitsandbytes cupy cv2 datasets deepspeed diffusers flash_attn h5py horovod jax
    jaxlib keras lightning mxnet numba numpy pandas peft pyarrow pytorch_lightning ray safetensors
    scipy sklearn tensorflow timm tokenizers torchaudio torchvision transformer_engine transformers
    triton vllm webdataset xformers
"""

_versions: dict[str, str] = {}


def _note(name: str, module: Any) -> None:
    _versions[name] = module.__version__.split()[0][:40]
    listed = " ".join(f"{each}=={version}" for each, version in sorted(_versions.items()))
    _native.set_property("packages", listed)


def follow() -> None:
    for name in _PACKAGES.split():
        when_imported(name, functools.partial(_note, name))
