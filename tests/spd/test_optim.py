import pytest
import torch

import spd
from tests.spd.matrices import assert_equal, random_spd


@pytest.mark.parametrize("method", ["adam", "sgd"])
def test_bimap_stays_orthonormal_under_weight_decay(method):
    layer, x = spd.BiMap(10, 4), random_spd(8, 10)
    recipe = spd.Recipe(method, stiefel_lr=0.1, weight_decay=0.5)
    optimizer = spd.make_optimizer(layer.parameters(), recipe)
    losses = []
    for _ in range(200):
        optimizer.zero_grad()
        loss = layer(x).square().mean()  # Shrinking the weight would lower it.
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        assert_equal(layer.weight.T @ layer.weight, torch.eye(4), 1e-5)
    assert losses[-1] < 0.9 * losses[0]
    assert torch.linalg.eigvalsh(layer(x)).min() > 0


def test_weight_decay_shrinks_euclidean_parameters():
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = torch.zeros(2)
    spd.make_optimizer([weight], spd.Recipe("sgd", lr=0.1, weight_decay=0.5)).step()
    assert weight.tolist() == pytest.approx([0.95, 0.95])
