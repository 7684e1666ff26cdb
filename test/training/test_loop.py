import copy

import pytest
import torch

from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.loop import optimize_module


def test_optimize_module_matches_adamw_with_cosine_annealing():
    torch.manual_seed(0)
    module, inputs, fractions = torch.nn.Conv1d(1, 2, 3), torch.randn(4, 1, 6), []
    expected = copy.deepcopy(module)

    def iterate_losses(epoch):
        return (module(sample).pow(4).sum() for sample in inputs)

    config = TrainingConfig(epochs=5, weight_decay=0.1)
    optimize_module(module, iterate_losses, config, 0.05, fractions.append)
    optimizer = torch.optim.AdamW(expected.parameters(), 0.05, weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)
    for _ in range(5):
        for sample in inputs:
            optimizer.zero_grad()
            expected(sample).pow(4).sum().backward()
            optimizer.step()
        scheduler.step()
    torch.testing.assert_close(module.state_dict(), expected.state_dict())
    assert sum(fractions) == pytest.approx(1)
