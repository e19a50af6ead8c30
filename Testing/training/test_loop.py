import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cbctmar.errors import Cancelled, InputError
from cbctmar.networks.weights import Blueprint, load_network, read_tensors, write_tensors
from cbctmar_training.training import loop
from cbctmar_training.training.loop import CHECKPOINT, SUMMARY, WEIGHTS, is_trained, train
from cbctmar_training.training.optimizers import GPU_STACKING, Muon, orthogonalised
from cbctmar_training.training.settings import ENDLESS, Settings

TINY = Blueprint("paper-unet", {"channels": 8, "depth": 1})
SHORT = Settings(steps=6, batch_size=3, epoch_steps=3, learning_rate=1e-2, bfloat16=False)


class BrightPixels:
    """Mark the pixels above 1, in images of two sizes."""

    def example(self, rng):
        side = int(rng.choice([8, 12]))
        image = torch.rand(1, side, side) + torch.from_numpy(rng.random((1, side, side), np.float32))
        return image, (image > 1).float()

    def loss(self, network, batch):
        return torch.nn.functional.binary_cross_entropy_with_logits(network(batch[0]).float(), batch[1])

    def validate(self, network):
        image = 2 * torch.rand(2, 1, 12, 12, generator=torch.Generator().manual_seed(1))
        return self.loss(network, (image, (image > 1).float())).item()

    def make_critic(self):
        return torch.nn.Conv2d(1, 1, 3)

    def adversarial_losses(self, network, critic, batch):
        fake, real = critic(network(batch[0]).sigmoid()), critic(batch[1])
        return (
            self.loss(network, batch),
            (fake - 1).square().mean(),
            (fake.square() + (real - 1).square()).mean(),
        )


class Varied(BrightPixels):
    def varied(self, batch, rng):
        images = batch[0] * rng.uniform(0.9, 1.1) + 0.1 * torch.randn_like(batch[0])
        return images, (images > 1).float()


class Scripted(BrightPixels):
    """Validation errors come from a list."""

    def __init__(self, errors):
        self.errors, self.seen = iter(errors), []

    def validate(self, network):
        self.seen.append({name: value.clone() for name, value in network.state_dict().items()})
        return next(self.errors)


def state(folder):
    return read_tensors(folder / CHECKPOINT)[0]


def cancel_at(fraction):
    def progress(step, done):
        if step == "Training" and done >= fraction:
            raise Cancelled

    return progress


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_it_learns_and_logs(tmp_path, optimizer):
    settings = replace(SHORT, steps=40, epoch_steps=20, optimizer=optimizer, bfloat16=True, averaging=0.9)
    history = train(Blueprint("paper-unet", {"channels": 16, "depth": 1}), BrightPixels(), settings, tmp_path)
    assert history.best[1] < 0.3  # Guessing gives log 2.
    trained = load_network(tmp_path / WEIGHTS, role="segmenter").cpu()
    assert BrightPixels().validate(trained) == pytest.approx(history.best[1], abs=0.01)
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in events.Scalars("validation/error")] == [20, 40]
    assert json.loads((tmp_path / SUMMARY).read_text())["run"]["optimizer"] == optimizer


@pytest.mark.parametrize("pool", [None, 300])
def test_a_resumed_run_with_workers_equals_an_unbroken_one_without(tmp_path, pool):
    settings = replace(SHORT, averaging=0.9, adversarial=0.1, optimizer="muon", pool=pool, workers=2)
    train(TINY, Varied(), replace(settings, workers=1), tmp_path / "whole")
    with pytest.raises(Cancelled):
        train(TINY, Varied(), settings, tmp_path / "broken", progress=cancel_at(0.6))
    assert json.loads((tmp_path / "broken" / SUMMARY).read_text())["history"]["step"] == 4
    train(TINY, Varied(), settings, tmp_path / "broken")
    torch.testing.assert_close(state(tmp_path / "broken"), state(tmp_path / "whole"))


def test_a_checkpoint_from_before_pools_and_the_clock_resumes(tmp_path):
    train(TINY, BrightPixels(), SHORT, tmp_path)
    tensors, header = read_tensors(tmp_path / CHECKPOINT)
    for key in ("minutes", "pool", "workers", "eager"):
        del header["run"][key]
    del header["history"]["seconds"]
    write_tensors(tensors, header, tmp_path / CHECKPOINT)
    history = train(TINY, BrightPixels(), replace(SHORT, steps=7, pool=5), tmp_path)
    assert [step for step, _ in history.errors] == [3, 6, 7]


def test_the_clock_sets_the_schedule_and_ends_the_run(tmp_path, monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: now.seconds, process_time=float))

    class Slow(BrightPixels):
        def example(self, rng):
            now.seconds += 2.0
            return super().example(rng)

    settings = replace(SHORT, steps=ENDLESS, minutes=1, schedule="linear", epoch_steps=6)
    history = train(TINY, Slow(), settings, tmp_path)
    assert (history.step, history.seconds) == (10, 60)
    rates = [event.value for event in EventAccumulator(str(tmp_path)).Reload().Scalars("training/rate")]
    assert rates == pytest.approx([0.5e-2, 0.1e-2])
    assert is_trained(tmp_path, settings) and not is_trained(tmp_path, replace(settings, minutes=2))
    assert not is_trained(tmp_path, replace(settings, seed=1))


def test_a_loss_that_is_not_finite_spoils_no_checkpoint(tmp_path):
    class Diverging(BrightPixels):
        def loss(self, network, batch):
            return super().loss(network, batch) * np.nan

    with pytest.raises(InputError, match="loss is not finite"):
        train(TINY, Diverging(), SHORT, tmp_path, progress=cancel_at(0.1))
    assert all(tensor.isfinite().all() for tensor in state(tmp_path).values())


@pytest.mark.parametrize("change", [{"seed": 1}, {"adversarial": 1.0}])
def test_other_settings_give_another_run_and_cannot_resume_this_one(tmp_path, change):
    train(TINY, BrightPixels(), SHORT, tmp_path / "a")
    train(TINY, BrightPixels(), replace(SHORT, **change), tmp_path / "b")
    assert not torch.equal(*(state(tmp_path / name)["network.head.weight"] for name in "ab"))
    before = (tmp_path / "a" / WEIGHTS).read_bytes()
    with pytest.raises(InputError, match=f"another {next(iter(change))}"):
        train(TINY, BrightPixels(), replace(SHORT, **change), tmp_path / "a")
    assert (tmp_path / "a" / WEIGHTS).read_bytes() == before


def test_early_stopping_keeps_the_best_weights(tmp_path):
    task = Scripted([5.0, 3.0, 4.0, 3.5, 1.0])
    history = train(TINY, task, replace(SHORT, steps=50, epoch_steps=1, patience=2), tmp_path)
    assert (history.step, history.best) == (4, (2, 3.0))
    kept = read_tensors(tmp_path / WEIGHTS)[0]
    torch.testing.assert_close(kept, {name: value.cpu().half() for name, value in task.seen[1].items()})


def test_fine_tuning_starts_from_the_given_weights_and_never_overwrites_them(tmp_path):
    train(TINY, BrightPixels(), SHORT, tmp_path / "a")
    start = tmp_path / "a" / WEIGHTS
    still = replace(SHORT, steps=1, learning_rate=1e-12)
    train(Blueprint("paper-unet"), BrightPixels(), still, tmp_path / "b", start_from=start)
    torch.testing.assert_close(read_tensors(tmp_path / "b" / WEIGHTS)[0], read_tensors(start)[0])
    with pytest.raises(InputError):
        train(TINY, BrightPixels(), still, tmp_path / "a", start_from=start)
    (tmp_path / "a" / CHECKPOINT).unlink()
    with pytest.raises(InputError, match="no checkpoint"):
        train(TINY, BrightPixels(), SHORT, tmp_path / "a")


def test_fine_tuning_that_does_harm_keeps_the_starting_weights(tmp_path):
    train(TINY, BrightPixels(), SHORT, tmp_path / "a")
    start = tmp_path / "a" / WEIGHTS
    history = train(TINY, Scripted([1.0, 4.0, 2.0]), SHORT, tmp_path / "b", start_from=start)
    assert (history.step, history.best) == (6, (0, 1.0))
    torch.testing.assert_close(
        read_tensors(tmp_path / "b" / WEIGHTS)[0], read_tensors(start)[0], rtol=0, atol=0
    )
    with pytest.raises(InputError, match="not finite"):
        train(TINY, Scripted([1.0, np.nan]), SHORT, tmp_path / "c", start_from=start)
    gentler = replace(SHORT, learning_rate=1e-4)
    assert train(TINY, Scripted([1.0, 0.5, 2.0]), gentler, tmp_path / "c", start_from=start).best == (3, 0.5)


def test_the_first_papers_schedule():
    settings = Settings(steps=1000, epoch_steps=10, learning_rate=1e-4, schedule="logarithmic")
    rates = [settings.learning_rate_at(10 * epoch + 9) for epoch in range(40)]
    np.testing.assert_allclose(rates, [*np.logspace(-4, -6, 25), *[1e-6] * 15])


@pytest.mark.parametrize(
    "bad", [{"steps": 0}, {"learning_rate": float("nan")}, {"seed": -1}, {"schedule": "x"}]
)
def test_bad_settings(bad):
    with pytest.raises(InputError):
        replace(SHORT, **bad)


def test_muon_approaches_the_polar_factor():
    matrix = torch.randn((1, 16, 48), generator=torch.Generator().manual_seed(0))
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalised(matrix) - u @ vh, 2) < 0.35


@pytest.mark.parametrize("stacking", [(1, 1), GPU_STACKING])
def test_stacking_matrices_does_not_change_their_updates(stacking):
    torch.manual_seed(0)
    shapes = [(16, 20), (50, 17), (16, 20), (18, 5, 3, 3), (130, 140), (20, 3, 3, 3, 3)]
    parameters = [torch.nn.Parameter(torch.randn(shape)) for shape in shapes]
    parameters[3].data = parameters[3].data.contiguous(memory_format=torch.channels_last)
    expected = []
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
        matrix = parameter.grad.flatten(1)[None]
        update = orthogonalised(matrix) if len(parameter) <= matrix.shape[2] else orthogonalised(matrix.mT).mT
        expected.append(0.95 * parameter.data - 0.1 * max(matrix.shape) ** 0.5 * update.reshape_as(parameter))
    muon = Muon(parameters, weight_decay=0.1, bfloat16=False, stacking=stacking)
    muon.param_groups[0]["lr"] = torch.tensor(0.5)
    muon.step()
    torch.testing.assert_close([parameter.data for parameter in parameters], expected, atol=1e-4, rtol=0)


class Smooth(Blueprint):
    """With no kinks and no normalisation, Adam does not magnify rounding errors."""

    def build(self):
        return torch.nn.Sequential(
            torch.nn.Conv2d(1, 4, 3, padding=1), torch.nn.GELU(), torch.nn.Conv2d(4, 1, 1)
        )


SHARED = replace(SHORT, averaging=0.9, adversarial=0.1, learning_rate=1e-3, clip_norm=1.0)
SHARED_RUNS = {"fresh": (BrightPixels(), SHARED), "pooled": (Varied(), replace(SHARED, pool=20))}


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.parametrize("run", SHARED_RUNS)
def test_two_processes_agree_with_one(tmp_path, monkeypatch, run):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(
        [*torchrun, *loopback, __file__, tmp_path / "two", run], env=environment, check=True, timeout=300
    )
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    train(Smooth("paper-unet"), *SHARED_RUNS[run], tmp_path / "one")
    torch.testing.assert_close(state(tmp_path / "two"), state(tmp_path / "one"))


if __name__ == "__main__":
    train(Smooth("paper-unet"), *SHARED_RUNS[sys.argv[2]], Path(sys.argv[1]))
