"""A multilayer perceptron for 28x28 grey images."""

from itertools import pairwise

from torch import Tensor, nn

ACTIVATIONS = {
    "leakyrelu": lambda: nn.LeakyReLU(0.1),
    "sigmoid": nn.Sigmoid,
    "swish": nn.SiLU,
    "tanh": nn.Tanh,
}


class Perceptron(nn.Module):
    def __init__(self, activation: str, widths: list[int]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(widths):
            layers += [nn.Linear(inputs, outputs), ACTIVATIONS[activation]()]
        self.layers = nn.Sequential(*layers[:-1])

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.flatten(1))


def build(activation: str = "leakyrelu") -> nn.Module:
    return Perceptron(activation, [784, 512, 256, 256, 128, 10])
