"""Trains an MLP on scikit-learn's handwritten digits, and runs it quantised to int8 on TinyTPU.

The data is the UCI "Optical Recognition of Handwritten Digits" set, by E. Alpaydin and C. Kaynak.
"""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import tilelang.pytorch

BATCH = 60


def data():
    """Training images and test images, then the labels of each."""
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(images.astype("float32") / 16, labels, test_size=540, random_state=0, stratify=labels)
    return [torch.as_tensor(part) for part in parts]


def train(images, labels):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=1e-4)
    for _ in range(200):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
    return model.eval()


def accuracy(model, images, labels):
    with torch.no_grad():
        guesses = torch.cat([model(batch).argmax(1) for batch in images.split(BATCH)])
    return (guesses == labels).double().mean().item()


def main():
    train_images, test_images, train_labels, test_labels = data()
    model = train(train_images, train_labels)
    compiled = tilelang.pytorch.compile(
        model, test_images[:BATCH], target="tinytpu", quantize=True, calibration=train_images, name="digits"
    )
    in_floats, in_int8 = (accuracy(each, test_images, test_labels) for each in (model, compiled))
    print(compiled.report())
    print(f"On {len(test_labels)} held-out digits: {in_floats:.2%} in float32, {in_int8:.2%} in int8 on TinyTPU")
    return in_floats, in_int8, compiled


if __name__ == "__main__":
    main()
