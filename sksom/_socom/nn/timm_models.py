"""Backbones from timm: how to build one without the hub, and where its stages lie."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from sksom._base.devices import require
from sksom._socom.nn.small_maps import speed_up_small_maps
from sksom._socom.params import Design

# Transformers that were published at a larger size run at the usual one, unless asked.
_LARGEST_OWN_SIDE = 384
_USUAL_SIDE = 224


def completed(design: Design, wanted_side: int | None) -> Design:
    """Add what the hub or a folder says of the model, and the size of a transformer."""
    name = str(design.backbone)
    timm = require("timm", f"encoder={name!r}")
    arguments: dict[str, Any] = {}
    if ":" in name:  # as in "local-dir:" and "hf-hub:"
        from timm.models._hub import load_model_config_from_hf, load_model_config_from_path

        source, place = timm.models.parse_model_name(name)
        load = (
            load_model_config_from_hf if source == "hf-hub" else load_model_config_from_path
        )
        with _downloading(name):
            config, architecture, arguments = load(place)
    elif timm.is_model(name):
        architecture, found = name, timm.get_pretrained_cfg(name)
        config = found.to_dict() if found else {}
    else:
        raise ValueError(
            f"encoder={name!r} is unknown. Use 'conv', 'mlp', a torch module, or a name "
            "from timm.list_models(pretrained=True)."
        )
    size = design.input_size
    if config.get("fixed_input_size"):
        size = own = tuple(config["input_size"][1:])
        if wanted_side or min(own) > _LARGEST_OWN_SIDE:
            size = (wanted_side or _USUAL_SIDE,) * 2
        arguments = arguments | {"img_size": size}
    return design._replace(architecture=architecture, arguments=arguments, input_size=size)


class Timm(nn.Module):
    """A timm model without its classifier, fed as it was when it was trained."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, design: Design, pretrained: bool) -> None:
        super().__init__()
        name, n_channels = str(design.backbone), design.sample_shape[0]
        timm = require("timm", f"encoder={name!r}")
        arguments = (design.arguments or {}) | {"num_classes": 0, "in_chans": n_channels}
        if pretrained:
            with _downloading(name):
                self.model = timm.create_model(name, pretrained=True, **arguments)
        else:
            self.model = timm.create_model(design.architecture or name, **arguments)
        speed_up_small_maps(self.model)
        for attribute, key in [("mean", "mean"), ("deviation", "std")]:
            values = torch.tensor(self.model.pretrained_cfg.get(key, [0.5]))
            values = values if len(values) == n_channels else values.mean()
            self.register_buffer(attribute, values.reshape(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.model((images - self.mean) / self.deviation)

    def stages(self) -> list[list[nn.Parameter]]:
        from timm.models import group_parameters

        matcher = self.model.group_matcher(coarse=True)
        return list(group_parameters(self.model, matcher, return_values=True).values())


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client raises many unrelated types
        raise OSError(
            f"The pretrained model {name!r} could not be loaded: {error} Check the "
            "connection to Hugging Face and any input_size, or use encoder='conv', which "
            "needs no download."
        ) from error
