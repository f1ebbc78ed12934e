"""SAM 2.1's image encoder and mask decoder, at any input size."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from sksegment.core import require

REPOSITORY = "facebook/sam2.1-hiera-tiny"
REVISION = "de431c4043854a71d8101e17995dfe596bf101a5"
_FILE_NAMES = ("config.json", "model.safetensors")
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STANDARD_DEVIATION = (0.229, 0.224, 0.225)
_CONFIG_KEYS = ("vision_config", "prompt_encoder_config", "mask_decoder_config")

Embedding = list[torch.Tensor]


def download_weights() -> Path:
    """Return the directory of the pinned weights. The hub is contacted only if they are absent."""
    hub = require("huggingface_hub", "Segmenting boxes and clicks", "transformers")
    try:
        paths = [
            hub.try_to_load_from_cache(REPOSITORY, name, revision=REVISION)
            or hub.hf_hub_download(REPOSITORY, name, revision=REVISION)
            for name in _FILE_NAMES
        ]
    except Exception as error:  # The HTTP client's errors have no common base class.
        raise OSError(
            f"Cannot download {REPOSITORY} ({type(error).__name__}); connect to the internet, or "
            f"pass a directory with its {' and '.join(_FILE_NAMES)} as --prompt-weights."
        ) from error
    return Path(paths[0]).parent


class SamNetwork:
    """Calls the parts of transformers' Sam2Model, whose own forward pass has one input size."""

    def __init__(self, directory: Path | None) -> None:
        transformers = require("transformers", "Segmenting boxes and clicks")
        directory = directory or download_weights()
        if missing_names := [name for name in _FILE_NAMES if not (directory / name).is_file()]:
            raise FileNotFoundError(
                f"{directory} has no {missing_names[0]}; copy it from {REPOSITORY}."
            )
        try:
            # The checkpoint is the video model's, whose other parts are not needed.
            settings = transformers.Sam2Config.get_config_dict(directory)[0]
            self._model, report = transformers.Sam2Model.from_pretrained(
                directory,
                config=transformers.Sam2Config(**{key: settings[key] for key in _CONFIG_KEYS}),
                dtype=torch.float32,
                use_safetensors=True,
                output_loading_info=True,
            )
            if report["missing_keys"]:
                raise ValueError("Some tensors are missing.")
        except Exception as error:
            raise ValueError(
                f"{directory} does not hold SAM 2 weights; copy them again from {REPOSITORY}."
            ) from error
        # Return all four candidate masks from one pass, instead of the one that it would select.
        self._model.mask_decoder._dynamic_multimask_via_stability = lambda *outputs: outputs

    @torch.inference_mode()
    def encode_image(self, rgb: np.ndarray, size: int) -> Embedding:
        """Embed an image of shape (rows, columns, 3), from 0 to 1, resized to `size` squared."""
        model = self._model
        pixels = torch.tensor(rgb).permute(2, 0, 1)[None]
        pixels = functional.interpolate(pixels, (size, size), mode="bicubic", antialias=True)
        mean, deviation = torch.tensor([_IMAGENET_MEAN, _IMAGENET_STANDARD_DEVIATION])
        pixels = (pixels.clamp(0, 1) - mean[:, None, None]) / deviation[:, None, None]
        fine, medium, coarse = model.vision_encoder(pixels).fpn_hidden_states
        return [
            model.mask_decoder.conv_s0(fine),
            model.mask_decoder.conv_s1(medium),
            coarse + model.no_memory_embedding.view(1, -1, 1, 1),
        ]

    @torch.inference_mode()
    def decode_masks(
        self,
        embedding: Embedding,
        shape: tuple[int, ...],
        points: np.ndarray,
        point_types: list[int],
        mask_logits: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return four candidates' logits, each of the image's `shape`, and their predicted IoUs.

        `points` are (row, column) from the image's corner. Their types are 0 outside the object, 1
        inside it, and 2 and 3 for the corners of a box.
        """
        model, encoder = self._model, self._model.prompt_encoder
        grid_size = embedding[-1].shape[-1]
        centers = (torch.arange(grid_size) + 0.5) / grid_size
        grid = torch.stack(torch.meshgrid(centers, centers, indexing="xy"), dim=-1)
        xy = np.flip(points / shape, axis=1) * encoder.input_image_size - 0.5
        sparse_prompt, _ = encoder(
            torch.tensor(xy, dtype=torch.float32)[None, None],
            torch.tensor(point_types)[None, None],
            None,
            None,
        )
        dense_prompt = encoder.no_mask_embed.weight.view(1, -1, 1, 1)
        if mask_logits is not None:
            logits = torch.tensor(mask_logits, dtype=torch.float32)[None, None]
            dense_prompt = encoder.mask_embed(_resize_logits(logits, embedding[0].shape[-2:]))
        candidates, ious, *_ = model.mask_decoder(
            image_embeddings=embedding[-1],
            image_positional_embeddings=model.shared_image_embedding(grid).permute(2, 0, 1)[None],
            sparse_prompt_embeddings=sparse_prompt,
            dense_prompt_embeddings=dense_prompt,
            multimask_output=False,
            high_resolution_features=embedding[:-1],
        )
        return _resize_logits(candidates[0], shape)[0].numpy(), ious.numpy().ravel()


def _resize_logits(logits: torch.Tensor, shape: Any) -> torch.Tensor:
    is_reduced = shape[-1] < logits.shape[-1]
    return functional.interpolate(logits, tuple(shape), mode="bilinear", antialias=is_reduced)
