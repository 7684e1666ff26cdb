"""PGD-7 training for 30 epochs against the peers, on one thread. Prints a Markdown table.

    python benchmarks/training.py sensor_readings_24.data

All train a 24-64-64-4 network on scaled readings with the same fused AdamW, learning rates and
batches. Times are CPU times without imports: the minimum of several interleaved runs.
"""

import time

from timing import get_recording_path, start_table

# isort: split
import foolbox
import numpy as np
import torch
import torchattacks
from art.attacks.evasion import ProjectedGradientDescent
from art.defences.trainer import AdversarialTrainer
from art.estimators.classification import PyTorchClassifier
from torch import nn

import robonav_adv as ra
from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.dataset import split_dataset
from robonav_adv.training.trainer import LEARNING_RATE, train_model

EPSILON, STEPS, STEP = 0.1, 7, 0.025
CONFIG = TrainingConfig(defence="adversarial", epochs=30, dropout=0)
# The peers require bounds that contain every reading.
MAX_RANGE = 5.1
RUN_COUNT = 3
ROBOT = ra.load_robot()


class ScaledNetwork(nn.Module):
    """The network, for readings in units of `unit` metres."""

    def __init__(self, ranges, unit=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.register_buffer("shift", torch.tensor(-ranges.mean(axis=0) / ranges.std()))
        self.scale, self.unit = 1 / float(ranges.std()), unit
        self.layers = nn.Sequential(
            nn.Linear(24, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4)
        )

    def forward(self, readings):
        return self.layers(self.shift.add(readings.flatten(1), alpha=self.scale * self.unit))


def create_optimizer(network):
    optimizer = torch.optim.AdamW(
        network.parameters(), LEARNING_RATE, weight_decay=CONFIG.weight_decay, fused=True
    )
    return optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, CONFIG.epochs)


def run_training_loop(network, frames, labels, attack):
    optimizer, schedule = create_optimizer(network)
    frames, labels = torch.from_numpy(frames), torch.from_numpy(labels)
    for _ in range(CONFIG.epochs):
        for rows in torch.randperm(len(frames)).split(CONFIG.batch_size):
            attacked = attack(frames[rows], labels[rows])
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(attacked), labels[rows]).backward()
            optimizer.step()
        schedule.step()
    return network


def train_with_robonav_adv(dataset):
    attacks = [(ra.attacks.PGD(steps=STEPS), ra.Threat(epsilon=EPSILON))]
    return train_model(dataset, ROBOT, CONFIG, attacks)


def train_with_torchattacks(dataset):
    # It clamps to [0, 1], so it is shown the readings as an image.
    network = ScaledNetwork(dataset.ranges, MAX_RANGE)
    attack = torchattacks.PGD(network, EPSILON / MAX_RANGE, STEP / MAX_RANGE, STEPS)
    run_training_loop(
        network, dataset.ranges[:, None, None] / np.float32(MAX_RANGE), dataset.labels, attack
    )
    network.unit = 1.0
    return network


def train_with_foolbox(dataset):
    network = ScaledNetwork(dataset.ranges).eval()
    model = foolbox.PyTorchModel(network, bounds=(0, MAX_RANGE), device="cpu")
    attack = foolbox.attacks.LinfPGD(abs_stepsize=STEP, steps=STEPS)

    def attack_batch(frames, labels):
        return attack.run(model, frames, labels, epsilon=EPSILON).detach()

    return run_training_loop(network, dataset.ranges, dataset.labels, attack_batch)


def train_with_art(dataset):
    network = ScaledNetwork(dataset.ranges)
    optimizer, schedule = create_optimizer(network)
    model = PyTorchClassifier(
        network, nn.CrossEntropyLoss(), (24,), 4, optimizer, clip_values=(0, MAX_RANGE)
    )
    attack = ProjectedGradientDescent(
        model,
        eps=EPSILON,
        eps_step=STEP,
        max_iter=STEPS,
        num_random_init=1,
        batch_size=CONFIG.batch_size,
        verbose=False,
    )
    trainer = AdversarialTrainer(model, attack, ratio=1)
    one_hot = np.eye(4, dtype=np.float32)[dataset.labels]
    for _ in range(CONFIG.epochs):
        trainer.fit(dataset.ranges, one_hot, batch_size=CONFIG.batch_size, nb_epochs=1)
        schedule.step()
    return network


def main(path):
    training, test_set = split_dataset(ra.read_recording(path), ROBOT, 0.3, "time", 0)
    trainers = {
        "robonav_adv": train_with_robonav_adv,
        "torchattacks": train_with_torchattacks,
        "Foolbox": train_with_foolbox,
        "ART": train_with_art,
    }
    seconds, trained = {name: [] for name in trainers}, {}
    train_with_robonav_adv(training[:256])
    for run in range(RUN_COUNT):
        for name, trainer in trainers.items():
            if name != "ART" or run == 0:
                start_time = time.process_time()
                trained[name] = trainer(training)
                seconds[name].append(time.process_time() - start_time)
    robust_header = f"robust at {EPSILON} m (`worst`)"
    print_row = start_table(["PGD-7 training, 30 epochs", "time", "ratio", "clean", robust_header])
    for name, network in trained.items():
        model = ra.load_model(network, classes=ROBOT.action_names)
        attacked = ra.attacks.Worst()(model, test_set.ranges, ra.Threat(epsilon=EPSILON))
        is_correct = attacked.clean_decisions == test_set.labels
        min_seconds = min(seconds[name])
        accuracies = (f"{mask.mean():.1%}" for mask in (is_correct, is_correct & ~attacked.flipped))
        print_row(
            name,
            f"{min_seconds:.2f} s",
            f"{min_seconds / min(seconds['robonav_adv']):.1f}",
            *accuracies,
        )


if __name__ == "__main__":
    main(get_recording_path())
