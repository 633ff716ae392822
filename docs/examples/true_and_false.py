"""Compare a true and a false statement of the same length, layer by layer and head by head.

One pair shows how to look. Whether a difference tracks truth takes many: see `gsp-cli evaluate`.
"""

import numpy as np

from spectral_trust import GSPConfig, GSPDiagnosticsFramework

config = GSPConfig(model_name="gpt2", per_head=True, output_dir="out/true_and_false")
framework = GSPDiagnosticsFramework(config)
true, false = framework.analyze_batch(
    ["The capital of France is Paris.", "The capital of France is Berlin."]
)

print("layer   Fiedler value (attention)   smoothness (hybrid)")
print("              true     false           true     false")
for a, b in zip(true["layer_diagnostics"], false["layer_diagnostics"], strict=True):
    fiedler = f"{a.fiedler_value:13.4f}{b.fiedler_value:10.4f}"
    print(f"{a.layer:5}{fiedler}{a.smoothness_index:15.4f}{b.smoothness_index:10.4f}")

before, after = (
    np.stack([layer.metric("fiedler_value") for layer in result["head_diagnostics"]])
    for result in (true, false)
)
change = after - before
layer, head = np.unravel_index(np.abs(change).argmax(), change.shape)
print(f"Head {layer}:{head} differs most: its Fiedler value moves by {change[layer, head]:+.3f}.")
print("Open", framework.visualize_comparison(true, false)[0])
