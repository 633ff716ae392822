"""Time auto-circuit's EAP-IG on one pair. It needs transformer-lens 2 and transformers 4.

Prints the seconds, and each head's summed outgoing scores at the last position.
"""

import json
import sys
import time
from collections import Counter

import torch

PATH_POINTS = 6


def main() -> None:
    from auto_circuit.data import PromptDataLoader, PromptDataset
    from auto_circuit.prune_algos.mask_gradient import mask_gradient_prune_scores
    from auto_circuit.utils.graph_utils import patchable_model
    from transformer_lens import HookedTransformer, loading_from_pretrained

    ids, baseline_ids, target, against = json.loads(sys.argv[1])
    # It knows the model only by its old name.
    name = "openai-community/gpt2"
    loading_from_pretrained.OFFICIAL_MODEL_NAMES.append(name)
    model = HookedTransformer.from_pretrained(name, device="cpu").eval().requires_grad_(False)
    model.cfg.use_attn_result = model.cfg.use_split_qkv_input = model.cfg.use_hook_mlp_in = True
    model = patchable_model(model, True, "last_seq", seq_len=len(ids), separate_qkv=True)
    data = PromptDataset(*([torch.tensor(x)] for x in (ids, baseline_ids, [target], [against])))
    loader = PromptDataLoader(data, seq_len=len(ids), diverge_idx=0, batch_size=1)

    start = time.perf_counter()
    scores = mask_gradient_prune_scores(
        model, loader, None, "logit", "avg_diff", integrated_grad_samples=PATH_POINTS - 1
    )
    seconds, effects = time.perf_counter() - start, Counter()
    for edge in model.edge_dict[len(ids) - 1]:
        effects[edge.src.name] += float(edge.prune_score(scores))
    print(json.dumps([seconds, effects]))


if __name__ == "__main__":
    main()
