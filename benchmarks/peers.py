"""ART, Foolbox and torchattacks, each set up to attack frames in metres within 0 to 5 m.

Each receives the model's clean decisions as labels, as the attacks of robonav_adv do.
"""

from collections.abc import Callable
from typing import Any

import foolbox
import numpy as np
import torch
import torchattacks
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier

from robonav_adv.arrays import Frames, IndexArray

Peer = Callable[[Frames, IndexArray], Frames]
MAX_RANGE = 5.0


class _AsImage(torch.nn.Module):
    """torchattacks takes images in [0, 1]."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.module(images.flatten(1) * MAX_RANGE)


def create_peer_attacks(name: str, module: torch.nn.Module, epsilon: float) -> dict[str, Peer]:
    """Return the attack `name` of each peer that has it. The step size is `epsilon` / 4."""
    factories = {
        "ART": _create_art_attack,
        "Foolbox": _create_foolbox_attack,
        "torchattacks": _create_torchattacks_attack,
    }
    attacks = {
        peer: create_attack(name, module, epsilon) for peer, create_attack in factories.items()
    }
    return {peer: attack for peer, attack in attacks.items() if attack}


def _create_art_attack(name: str, module: torch.nn.Module, epsilon: float) -> Peer | None:
    loss = torch.nn.CrossEntropyLoss()
    model = PyTorchClassifier(module, loss, (24,), 4, clip_values=(0, MAX_RANGE))
    common_options: dict[str, Any] = {"batch_size": 2048, "verbose": False}
    step_options = {"eps": epsilon, "eps_step": epsilon / 4, "max_iter": 40, **common_options}
    if name == "blackbox":
        # Its Square attack takes images only.
        image = torch.nn.Sequential(torch.nn.Flatten(), module)
        model = PyTorchClassifier(image, loss, (1, 4, 6), 4, clip_values=(0, MAX_RANGE))
    attack = {
        "fgsm": lambda: evasion.FastGradientMethod(model, eps=epsilon, batch_size=2048),
        "bim": lambda: evasion.BasicIterativeMethod(model, **step_options),
        "pgd": lambda: evasion.ProjectedGradientDescent(model, num_random_init=1, **step_options),
        "deepfool": lambda: evasion.DeepFool(model, max_iter=50, epsilon=0.02, **common_options),
        "jsma": lambda: evasion.SaliencyMapMethod(
            model, theta=epsilon, gamma=1.0, **common_options
        ),
        "apgd": lambda: evasion.AutoProjectedGradientDescent(
            model,
            eps=epsilon,
            eps_step=2 * epsilon,
            max_iter=100,
            nb_random_init=1,
            **common_options,
        ),
        "blackbox": lambda: evasion.SquareAttack(
            model, eps=epsilon, max_iter=500, p_init=0.3, **common_options
        ),
    }[name]()

    def run_attack(frames: Frames, clean_classes: IndexArray) -> Frames:
        labels = None if name in ("deepfool", "jsma") else clean_classes
        return attack.generate(frames.reshape(-1, *model.input_shape), labels).reshape(-1, 24)

    return run_attack


def _create_foolbox_attack(name: str, module: torch.nn.Module, epsilon: float) -> Peer | None:
    model = foolbox.PyTorchModel(module, bounds=(0, MAX_RANGE))
    attack = {
        "fgsm": foolbox.attacks.FGSM(),
        "bim": foolbox.attacks.LinfBasicIterativeAttack(steps=40, rel_stepsize=0.25),
        "pgd": foolbox.attacks.LinfPGD(steps=40, rel_stepsize=0.25),
        "deepfool": foolbox.attacks.LinfDeepFoolAttack(steps=50),
    }.get(name)
    if attack is None:
        return None
    return lambda frames, clean_classes: attack(
        model, torch.from_numpy(frames), torch.from_numpy(clean_classes), epsilons=epsilon
    )[1].numpy()


def _create_torchattacks_attack(name: str, module: torch.nn.Module, epsilon: float) -> Peer | None:
    model, eps = _AsImage(module).eval(), epsilon / MAX_RANGE
    attack = {
        "fgsm": lambda: torchattacks.FGSM(model, eps),
        "bim": lambda: torchattacks.BIM(model, eps, eps / 4, steps=40),
        "pgd": lambda: torchattacks.PGD(model, eps, eps / 4, steps=40),
        "deepfool": lambda: torchattacks.DeepFool(model, steps=50),
        "jsma": lambda: torchattacks.JSMA(model, theta=eps, gamma=1.0),
        "apgd": lambda: torchattacks.APGD(model, eps=eps, steps=100),
        "blackbox": lambda: torchattacks.Square(model, eps=eps, n_queries=500, p_init=0.3),
    }[name]()

    if name == "jsma":
        # By default it selects a target among ten classes.
        attack.set_mode_targeted_by_function(
            lambda _, clean_classes: (clean_classes + 1) % 4, quiet=True
        )

    def run_attack(frames: Frames, clean_classes: IndexArray) -> Frames:
        images = torch.from_numpy(frames).reshape(-1, 1, 4, 6) / MAX_RANGE
        attacked = attack(images, torch.from_numpy(clean_classes))
        return np.asarray(attacked.detach().reshape(-1, 24) * MAX_RANGE)

    return run_attack
