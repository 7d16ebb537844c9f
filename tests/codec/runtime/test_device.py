"""Choosing a GPU and living within its memory, with the faults staged on a CPU."""

import pytest
import torch

from neaf.codec import DeviceError, resolve_device
from neaf.codec.runtime import device


@pytest.fixture
def cards(monkeypatch):
    """Two cards, of which the first is too old. The list is of those that were tried."""
    tried = []

    def exercise(name):
        tried.append(name)
        if name == "cuda:0":
            raise torch.AcceleratorError("CUDA error: no kernel image is available\nSearch for")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(device, "exercise", exercise)
    monkeypatch.setattr(device, "_proven", set())
    return tried


def test_a_card_that_torch_cannot_run_on_is_passed_over(cards):
    assert resolve_device("auto") == resolve_device("cuda") == resolve_device("cuda:1") == "cuda:1"
    assert cards.count("cuda:1") == 1
    with pytest.raises(DeviceError, match=r"cannot run on cuda:0 \(CUDA error: no kernel image"):
        resolve_device("cuda:0")


def test_with_no_card_that_works_auto_is_the_cpu_and_says_why(cards, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert resolve_device("auto") == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(DeviceError, match="no kernel image"):
        resolve_device("cuda")


def test_the_proof_waits_for_real_results_and_turns_off_the_kernel_that_needs_a_compiler():
    device.exercise("cpu")
    assert torch.backends.python_native.is_operation_disabled("bmm")
    with pytest.raises(RuntimeError, match="meta"):
        device.exercise("meta")


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuFFT error: CUFFT_INTERNAL_ERROR",
        "cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR, when calling `cusolverDnCreate(handle)`",
    ],
)
def test_a_library_that_is_short_of_memory_halves_the_batch(message):
    def work(batch):
        if batch > 5:
            raise RuntimeError(message)
        return batch

    assert device.within_memory(work, 16, 1, "cuda:0") == 4
    with pytest.raises(DeviceError, match="too little free memory"):
        device.within_memory(work, 16, 8, "cuda:0")


def test_any_other_fault_passes_through():
    def work(batch):
        raise torch.AcceleratorError("CUDA error: unspecified launch failure")

    with pytest.raises(torch.AcceleratorError):
        device.within_memory(work, 16, 1, "cuda:0")
