"""Peak memory of an answer's per-head metrics after a long prompt, beside a plain forward pass.

    python tools/measure_capture_memory.py [--model NAME] [--prompt 4000] [--answer 64]

Each job runs in a fresh process on Linux, after a short warm-up that reads the weights and loads
the kernels. "Peak" is the whole process's resident memory; "added" is its growth during the job.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

GOAL = 1.25
JOBS = ("forward pass", "per-head metrics")


def resident_mib(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(job: str, model_name: str, prompt: int, answer: int) -> dict[str, float]:
    import torch

    from spectral_trust import GSPConfig, GSPDiagnosticsFramework

    framework = GSPDiagnosticsFramework(GSPConfig(model_name=model_name, device="cpu"))
    model, _ = framework.instrumenter.loaded()

    def run(length: int) -> None:
        ids = torch.randint(1000, (1, length), generator=torch.Generator().manual_seed(0))
        if job == JOBS[0]:
            with torch.no_grad():
                model.base_model(ids, use_cache=False)
        else:
            framework.config.subgraph_indices = list(range(length - answer, length))
            framework.analyze_heads(ids.tolist())

    run(answer + 1)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident_mib("VmRSS")
    run(prompt + answer)
    return {"peak": resident_mib("VmHWM"), "added": resident_mib("VmHWM") - before}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", type=int, default=4000, help="tokens")
    parser.add_argument("--answer", type=int, default=64, help="tokens")
    parser.add_argument("--job", choices=JOBS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        found = measure(arguments.job, arguments.model, arguments.prompt, arguments.answer)
        print(json.dumps(found))
        return 0

    # glibc then returns freed tensors at once, so the peak shows what is in use, run after run.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    command = [sys.executable, __file__, *sys.argv[1:], "--job"]
    plain, ours = (
        json.loads(subprocess.check_output([*command, job], env=environment)) for job in JOBS
    )
    print(f"{'MiB':8}{JOBS[0]:>14}{JOBS[1]:>18}{'ratio':>8}")
    for kind in plain:
        print(f"{kind:8}{plain[kind]:14.0f}{ours[kind]:18.0f}{ours[kind] / plain[kind]:8.2f}")
    return 0 if all(ours[kind] <= GOAL * plain[kind] for kind in plain) else 1


if __name__ == "__main__":
    sys.exit(main())
