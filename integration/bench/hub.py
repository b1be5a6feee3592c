"""The real models that experiments use."""

from pathlib import Path

from huggingface_hub import snapshot_download

from bench.workspace import Unavailable

GPT2 = "openai-community/gpt2"
DINOV2 = "facebook/dinov2-small"
WHISPER = "openai/whisper-small"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name: str) -> Path:
    """Returns the model's folder in the Hugging Face cache."""
    files = ["model.safetensors", "config.json", "generation_config.json", "tokenizer*.json"]
    try:
        return Path(snapshot_download(name, allow_patterns=files))
    except OSError as error:
        raise Unavailable(f"{name} cannot be downloaded: {error}") from error
