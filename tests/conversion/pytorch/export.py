"""Writes the .onnx files in this folder: tiny untrained networks, as PyTorch's two exporters give them.

PyTorch is not a dependency. Run this where torch, onnx and onnxscript are installed.
"""

from pathlib import Path

import onnx
import torch
from torch import nn
from torch.nn import functional


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 5), nn.Conv2d(4, 4, 3, padding=1)
        self.scores = nn.Linear(36, 10)

    def forward(self, x):
        x = functional.max_pool2d(self.first(x), 2).relu()
        x = functional.avg_pool2d(self.second(x).relu(), 2)
        return self.scores(x.view(x.size(0), -1)).log_softmax(1)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 4, 7, 2, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.block = nn.Sequential(
            nn.Conv2d(4, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 1, 1)
        )
        self.shortcut, self.scores = nn.Conv2d(4, 8, 1, 2), nn.Linear(8, 10)

    def forward(self, x):
        x = self.stem(x)
        x = (self.block(x) + self.shortcut(x)).relu()
        return self.scores(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class Mobile(nn.Module):
    """Depthwise, grouped and dilated convolutions, squeeze and excitation, and a channel shuffle."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(3, 4, 3, 2, 1), nn.Hardswish(), nn.Conv2d(4, 4, 3, 1, 1, groups=4), nn.ReLU6()),
            *(nn.Conv2d(4, 8, 3, padding=2, dilation=2, groups=2), nn.SiLU()),
        )
        self.gate = nn.Sequential(nn.Linear(8, 4), nn.ReLU(), nn.Linear(4, 8), nn.Hardsigmoid())
        self.scores = nn.Linear(8, 5)

    def forward(self, x):
        x = self.body(x)
        batch, channels, height, width = x.shape
        x = x * self.gate(x.mean((2, 3))).view(batch, channels, 1, 1)
        x = x.view(batch, 2, channels // 2, height, width).transpose(1, 2).reshape(x.shape)
        return self.scores(torch.cat(x.chunk(2, 1)[::-1], 1).amax((2, 3))).softmax(-1)


class Unet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(3, 4, 3, 1, 1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.PReLU(4)
        )
        self.middle = nn.Sequential(
            nn.MaxPool2d(3, 2, ceil_mode=True), nn.InstanceNorm2d(4, affine=True), nn.Mish()
        )
        self.ups = nn.ModuleList(
            [
                *(
                    nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
                    nn.ConvTranspose2d(4, 2, 4, 2, 1),
                    nn.PixelShuffle(2),
                ),
                *(nn.Upsample(scale_factor=2), nn.Upsample(scale_factor=2, mode="bilinear")),
            ]
        )
        self.mask = nn.Conv2d(17, 2, 1)

    def forward(self, x):
        x = self.down(x)
        small = self.middle(x)
        return self.mask(torch.cat([x, *(up(small) for up in self.ups)], 1)).sigmoid()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = (
            nn.LSTM(3, 4, batch_first=True),
            nn.GRU(4, 4, batch_first=True, bidirectional=True),
        )
        self.scores = nn.Linear(8, 3)

    def forward(self, x):
        return self.scores(self.gru(self.lstm(x)[0])[0][:, -1])


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 4, 4)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 8, activation="gelu", batch_first=True)

    def forward(self, x):
        return functional.normalize(self.encoder(self.patches(x).flatten(2).transpose(1, 2)).mean(1))


def signal():
    return nn.Sequential(
        *(nn.Conv1d(3, 4, 5, padding=2), nn.BatchNorm1d(4), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Conv1d(4, 4, 3, 2, 1), nn.ELU(0.7), nn.BatchNorm1d(4), nn.AvgPool1d(2)),
        *(nn.Flatten(), nn.Dropout(), nn.Linear(16, 4)),
    )


def mlp():
    return nn.Sequential(
        *(nn.Linear(12, 8), nn.BatchNorm1d(8), nn.LeakyReLU(), nn.Linear(8, 8), nn.Tanh()),
        *(nn.Linear(8, 8), nn.SELU(), nn.Linear(8, 8), nn.Softplus(), nn.Linear(8, 3)),
    )


NETWORKS = {
    "cnn": (Cnn, (1, 16, 16)),
    "residual": (Residual, (3, 32, 32)),
    "signal": (signal, (3, 32)),
    "mlp": (mlp, (12,)),
    "mobile": (Mobile, (3, 16, 16)),
    "unet": (Unet, (3, 16, 16)),
    "recurrent": (Recurrent, (3, 3)),
    "transformer": (Transformer, (3, 8, 8)),
}


def export(network, shape, path, **options):
    torch.onnx.export(network, (torch.randn(1, *shape),), path, input_names=["x"], **options)
    model = onnx.load(path)
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    onnx.save(model, path)


if __name__ == "__main__":
    torch.manual_seed(0)
    folder = Path(__file__).parent
    for number, (name, (build, shape)) in enumerate(NETWORKS.items()):
        network = build()
        for _ in range(20):  # gives batch normalisation statistics of its own
            network(torch.randn(8, *shape))
        network.eval()
        export(
            network, shape, folder / f"{name}.onnx", dynamo=False, opset_version=14, dynamic_axes={"x": [0]}
        )
        if number < 4:
            export(network, shape, folder / f"{name}_dynamo.onnx", dynamo=True, external_data=False)
