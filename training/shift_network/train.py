"""Train the network: python -m training.shift_network.train OUTPUT_DIRECTORY DATA_SET_DIRECTORY..."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from .augmentation import augment_geometry, augment_intensity
from .model import ShiftNetwork
from .optimizer import Muon
from .samples import TrainingImage, generate_batch, load_training_sets
from .synthetic.fields import SIZE
from .targets import LOG_DIAMETER_FACTOR, SHIFT_FACTOR

_WEIGHT_DECAY = 0.05
_WARMUP_STEPS = 100
_DECAY_FRACTION = 0.7  # The learning rate falls linearly to 0 over this final part of the run.
_AVERAGE_RATE = 0.01  # Of the exponential moving average of the weights.
_CHECKPOINT_SECONDS = 60
_REFERENCE_LOG_DIAMETER = 4.5


class SampleDataset(Dataset):
    """Item `index` is a batch of new samples that depends only on `seed` and `index`."""

    def __init__(self, sets: list[list[TrainingImage]], seed: int, sample_count: int) -> None:
        self.sets, self.seed, self.sample_count = sets, seed, sample_count

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return generate_batch(np.random.default_rng([self.seed, index]), self.sets, self.sample_count)


class ReplayBuffer:
    """The latest samples, on the device. Training consumes samples faster than the CPUs generate them."""

    def __init__(self, capacity: int, crop_size: int, device: torch.device) -> None:
        self.inputs = torch.zeros(capacity, 3, SIZE, SIZE, dtype=torch.float16, device=device)
        self.targets = torch.zeros(capacity, 3, SIZE, SIZE, dtype=torch.int8, device=device)
        self.size = torch.zeros((), device=device)
        self.total_count = 0
        self.crop_size = crop_size

    def add_samples(self, inputs: torch.Tensor, targets: torch.Tensor) -> None:
        start = self.total_count % len(self.inputs)
        self.inputs[start : start + len(inputs)].copy_(inputs, non_blocking=True)
        self.targets[start : start + len(inputs)].copy_(targets, non_blocking=True)
        self.total_count += len(inputs)
        self.size.fill_(min(self.total_count, len(self.inputs)))

    def sample_batch(self, batch_size: int) -> tuple[torch.Tensor, torch.Tensor]:
        indices = torch.randint(2**31, (batch_size,), device=self.size.device) % self.size.long()
        top, left = torch.randint(SIZE - self.crop_size + 1, (2,)).tolist()
        window = np.s_[:, :, top : top + self.crop_size, left : left + self.crop_size]
        inputs, targets = augment_geometry(self.inputs[window][indices], self.targets[window][indices])
        return augment_intensity(inputs.float()).contiguous(memory_format=torch.channels_last), targets.float()


def compute_losses(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the weighted losses of the shift, the foreground and the diameter.

    Pixels in and beside small objects weigh more, because the score counts objects rather than pixels.
    """
    log_diameters = targets[:, 2] / LOG_DIAMETER_FACTOR
    foreground = (log_diameters > 0).float()
    object_weights = foreground * torch.exp2(0.8 * (_REFERENCE_LOG_DIAMETER - log_diameters)).clamp(0.4, 4)
    pixel_weights = functional.max_pool2d(object_weights, 5, 1, 2).clamp(min=0.6)
    shift_errors = (outputs[:, :2] - targets[:, :2] / SHIFT_FACTOR).square().sum(1)
    shift_loss = (shift_errors * (object_weights + 0.15 * (1 - foreground))).mean()
    foreground_loss = functional.binary_cross_entropy_with_logits(outputs[:, 2], foreground, pixel_weights)
    diameter_loss = ((outputs[:, 3] - log_diameters).abs() * object_weights).mean()
    return torch.stack([2.5 * shift_loss, foreground_loss, 0.3 * diameter_loss])


class Trainer:
    def __init__(self, model: ShiftNetwork, buffer: ReplayBuffer, batch_size: int) -> None:
        self.model, self.buffer, self.batch_size = model, buffer, batch_size
        self.device = buffer.size.device
        self.is_cuda = self.device.type == "cuda"
        self.learning_rate = torch.zeros((), device=self.device)
        self.mean_losses = torch.zeros(3, device=self.device)
        is_hidden = {p: p.ndim == 4 and p is not model.head.weight for p in model.parameters()}
        self.muon = Muon([p for p in is_hidden if is_hidden[p]], self.learning_rate, _WEIGHT_DECAY)
        self.adam = torch.optim.Adam(
            [p for p in is_hidden if not is_hidden[p]], self.learning_rate, capturable=self.is_cuda
        )
        self.state = {name: value for name, value in model.state_dict().items() if value.is_floating_point()}
        self.average = {name: value.clone() for name, value in self.state.items()}

    def run_step(self) -> None:
        inputs, targets = self.buffer.sample_batch(self.batch_size)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.is_cuda, cache_enabled=False):
            outputs = self.model(inputs)
        losses = compute_losses(outputs.float(), targets)
        self.model.zero_grad()
        losses.sum().backward()
        self.muon.step()
        self.adam.step()
        self.mean_losses.lerp_(losses.detach(), _AVERAGE_RATE)
        torch._foreach_lerp_(list(self.average.values()), list(self.state.values()), _AVERAGE_RATE)

    def capture_step(self) -> Callable[[], None]:
        """Return `run_step`, as a CUDA graph on a GPU, where launching the small kernels would dominate."""
        if not self.is_cuda:
            return self.run_step
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self.run_step()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self.run_step()
        return graph.replay

    def save_checkpoint(self, path: Path) -> None:
        torch.save({name: value.cpu() for name, value in self.average.items()}, path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("data_directories", type=Path, nargs="+", help="each holds images/train and truth/train")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=np.inf, help="shorten the schedule to end in this time")
    parser.add_argument("--learning-rate", type=float, default=0.003)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--crop-size", type=int, default=SIZE, help="a smaller multiple of 32 suits a CPU")
    parser.add_argument("--new-samples", type=int, default=6, help="samples generated for each step")
    parser.add_argument("--buffer-steps", type=int, default=3000, help="steps for which a sample stays available")
    parser.add_argument("--workers", type=int, default=15)
    parser.add_argument("--initial-checkpoint", type=Path)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.seconds
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint_path = arguments.output_directory / "checkpoint.pt"
    torch.manual_seed(arguments.seed)
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)
    cv2.setNumThreads(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    dataset = SampleDataset(load_training_sets(arguments.data_directories), arguments.seed, arguments.new_samples)
    buffer = ReplayBuffer(arguments.buffer_steps * arguments.new_samples, arguments.crop_size, device)
    buffer.add_samples(*map(torch.from_numpy, dataset[arguments.steps]))  # Numba compiles before the workers fork.
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=range(arguments.steps),
        num_workers=arguments.workers,
        pin_memory=device.type == "cuda",
        prefetch_factor=6 if arguments.workers else None,
    )
    batches = iter(loader)
    model = ShiftNetwork().to(device, memory_format=torch.channels_last)
    if arguments.initial_checkpoint:
        model.load_state_dict(torch.load(arguments.initial_checkpoint))
    trainer = Trainer(model, buffer, arguments.batch_size)
    run_step = trainer.capture_step()
    start_time = time.monotonic()
    checkpoint_time = _CHECKPOINT_SECONDS
    for step, batch in enumerate(batches, 1):
        elapsed = time.monotonic() - start_time
        progress = max(step / arguments.steps, elapsed / (deadline - start_time))
        if progress >= 1:
            break
        factor = min(step / _WARMUP_STEPS, 1, (1 - progress) / _DECAY_FRACTION)
        trainer.learning_rate.fill_(arguments.learning_rate * factor)
        buffer.add_samples(*batch)
        run_step()
        if elapsed > checkpoint_time:
            checkpoint_time += _CHECKPOINT_SECONDS
            print(f"step {step}  {elapsed:.0f} s  losses {trainer.mean_losses.cpu().numpy().round(4)}", flush=True)
            trainer.save_checkpoint(checkpoint_path)
    trainer.save_checkpoint(checkpoint_path)
    print(f"finished at step {step}")


if __name__ == "__main__":
    main()
