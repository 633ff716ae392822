"""Times whichever ``spectral_trust`` this interpreter has: ours, or the published one.

Arguments: the job, the device, the threads, and a folder with ``input.npz``, to which
``output.npz`` is written.
"""

import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from measuring import race

import spectral_trust as st


def per_head(given, device):
    config = st.GSPConfig(normalization="sym")
    for name, stack in given.items():
        layers = tuple(layer.clone() for layer in torch.from_numpy(stack).to(device))

        def call(layers=layers):
            return st.per_head_metrics_all_layers(layers, config)

        yield name, st.stack_feature_vector(call()), race(call)[0]


def analyze_text(given, device):
    """The time outside the model's forward pass."""
    model, text = str(given["model"]), str(given["text"])
    options = {"eigen_solver": "dense", "normalization": "sym", "save_plots": False}
    config = st.GSPConfig(model_name=model, device=device, verbose=False, **options)
    framework = st.GSPDiagnosticsFramework(config)
    framework.instrumenter.load_model(model)
    tokenizer, body = framework.instrumenter.tokenizer, framework.instrumenter.model
    clock = clock_on(body if st.__version__ == "0.3.0" else body.base_model)
    ids = tokenizer(text, verbose=False).input_ids
    names = [
        "fiedler_value",
        "eig_spectral_entropy",
        "smoothness_index",
        "spectral_entropy",
        "hfer",
    ]
    for tokens in given["lengths"]:
        part, plain = tokenizer.decode(ids[:tokens]), torch.tensor([ids[:tokens]], device=device)
        layers = framework.analyze_text(part, False)["layer_diagnostics"][:-1]
        values = [[float(getattr(layer, name)) for name in names] for layer in layers]
        outside = []
        for _ in range(max(9, 1500 // tokens)):
            start = time.perf_counter()
            framework.analyze_text(part, False)
            whole = time.perf_counter() - start
            # Our capture runs inside the forward pass, so only a plain pass may be taken off.
            if st.__version__ != "0.3.0":
                with torch.inference_mode():
                    body.base_model(plain, use_cache=False)
            outside.append(whole - (clock[-1] - clock[-2]))
        yield str(tokens), np.array(values), np.median(outside)


def clock_on(module):
    """A list that gets the time before and after each call of ``module``."""
    times = []

    def note(*_):
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter())

    module.register_forward_pre_hook(note)
    module.register_forward_hook(note)
    return times


if __name__ == "__main__":
    job, device, threads, folder = sys.argv[1:]
    os.chdir(folder)  # The published tool writes its settings where it runs.
    logging.disable(logging.WARNING)
    torch.set_num_threads(int(threads))
    results = {}
    for name, values, seconds in globals()[job](np.load(Path(folder, "input.npz")), device):
        results |= {name: values, f"{name} seconds": seconds}
    np.savez(Path(folder, "output.npz"), **results)
