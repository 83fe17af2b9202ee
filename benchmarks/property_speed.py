"""What a proof costs beside one forward pass, in CPU time and in the peak memory of tensors."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
import transformers
from property_output import command_line, report
from torch import Tensor, nn

from egs_theory import properties, settle


def seconds(action: Callable[[], object]) -> float:
    started = time.process_time()
    action()
    return time.process_time() - started


def peak_bytes(action: Callable[[], object]) -> int:
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        action()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    changes = torch.tensor([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())])
    return int(changes.cumsum(0).max())


def measure(claim: Any, model: nn.Module, f: Any, x: Tensor, repeats: int) -> dict[str, float]:
    def prove() -> None:
        assert settle(claim(f, x), timeout=3600)

    forward = partial(torch.no_grad()(f), x)
    plain, proving = peak_bytes(forward), peak_bytes(prove)  # These also warm up.
    times = [(seconds(forward), seconds(prove)) for _ in range(repeats)]
    one_pass, proof = map(min, zip(*times, strict=True))
    weights = sum(parameter.nbytes for parameter in model.parameters())
    return {
        "forward_seconds": round(one_pass, 2),
        "time_ratio": round(proof / one_pass, 2),
        "memory_ratio": round((weights + proving) / (weights + plain), 2),
        "memory_ratio_without_weights": round(proving / plain, 2),
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(1)
    gpt2: Any = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2").eval()
    resnet = timm.create_model("resnet50.tv_in1k", pretrained=True).eval()
    result: dict[str, Any] = {}
    for length in 100, 1000:
        ids = torch.randint(50_000, (1, length))
        result[f"GPT-2 is causal, {length} tokens"] = measure(
            properties.causal, gpt2, lambda ids: gpt2(ids).logits, ids, options.repeats
        )
    for rows in 2, 20:
        images = torch.randn(rows, 3, 224, 224)
        result[f"ResNet-50 is batch independent, {rows} images"] = measure(
            properties.batch_independent, resnet, resnet, images, options.repeats
        )
    report(result, options.out)


if __name__ == "__main__":
    main()
