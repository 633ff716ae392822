"""Switch off each head of one layer in turn, and see how far the later layers' graphs move."""

import numpy as np

from spectral_trust import GSPConfig, GSPDiagnosticsFramework

TEXT = "When Mary and John went to the store, John gave a drink to Mary."
LAYER = 4

framework = GSPDiagnosticsFramework(GSPConfig(model_name="gpt2"))


def fiedler_values():
    layers = framework.analyze_text(TEXT)["layer_diagnostics"]
    return np.array([layer.fiedler_value for layer in layers])


intact = fiedler_values()
print("head   largest change of the Fiedler value")
for head in range(framework.instrumenter.model.config.num_attention_heads):
    framework.ablate_head(LAYER, head)
    change = fiedler_values() - intact
    framework.reset_ablations()
    moved = np.abs(change).argmax()
    print(f"{LAYER}:{head:<4} {change[moved]:+.4f} in layer {moved}")
