"""Train a few steps with torchtitan's own trainer, and print each loss and gradient norm in full.

    real_trainer.py [MODEL[:CONFIG]] [SECTION.KEY=VALUE ...]
    real_trainer.py deepseek_v3 parallelism.expert_parallel_degree=2 training.steps=10

It trains MODEL's debug configuration with a fixed seed, on a tokenizer and a text that it makes up.
It uses the GPUs if it sees any, and else the CPU with gloo. Each stand-in that it applies is named
in the log.
"""

import ast
import contextlib
import functools
import importlib
import inspect
import json
import os
import random
import runpy
import sys
import tempfile
import types
from pathlib import Path

import tokenizers
import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.distributed.fsdp._fully_shard import _fsdp_param
from torch.nn import functional
from torch.nn.attention import flex_attention as flex
from torch.nn.attention import varlen

# Keys come and go between versions. Each is set only where the configuration has it.
SETTINGS = {
    "debug.seed": 1,
    "debug.deterministic": True,
    "metrics.log_freq": 1,
    "metrics.disable_color_printing": True,
    "lr_scheduler.warmup_steps": 2,
    "training.steps": 5,
    "training.disable_cuda_graphs": True,
    "training.seq_len": 64,
    "training.local_batch_size": 2,
    "training.max_context_length": 64,
    "training.num_tokens_per_microbatch_per_dp_rank": 128,
    "model.hf_assets_path": "tests/assets/tokenizer",
}
WORDS = [f"w{number}" for number in range(500)]


def stand_in(what: str) -> None:
    print(f"stand-in: {what}")


def write_assets(folder: Path) -> None:
    """A tokenizer and documents, where the debug configurations look for them."""
    stand_in("a made-up tokenizer and text")
    special = {"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>"}
    vocabulary = {word: number for number, word in enumerate([*special.values(), *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(list(special.values()))
    (folder / "tokenizer").mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer/tokenizer.json"))
    (folder / "tokenizer/tokenizer_config.json").write_text(json.dumps(special))

    # Some words are far more common than others, so there is something to learn.
    chance, weights = random.Random(0), [1 / place for place in range(1, len(WORDS) + 1)]
    texts = (chance.choices(WORDS, weights, k=chance.randint(10, 60)) for _ in range(2000))
    lines = (json.dumps({"text": " ".join(words)}) for words in texts)
    (folder / "c4_test").mkdir()
    (folder / "c4_test/data.json").write_text("\n".join(lines))


def offer_cpu_as_device() -> None:
    stand_in("the CPU as torchtitan's device, with made-up memory figures")
    torch._utils._get_available_device_type = lambda: "cpu"
    torch.cpu.current_device = lambda: 0
    torch.cpu.get_device_name = lambda device=None: "CPU"
    torch.cpu.get_device_properties = lambda device=None: types.SimpleNamespace(total_memory=1)
    torch.cpu.memory_stats = lambda device=None: {
        "active_bytes.all.peak": 0,
        "reserved_bytes.all.peak": 0,
    }
    torch.cpu.reset_peak_memory_stats = torch.cpu.empty_cache = lambda: None


def masked_attention(
    query, key, value, *, block_mask, scale=None, enable_gqa=False, return_aux=None, **options
):
    """What flex_attention computes, under the mask that torchtitan made for it."""
    if options.get("score_mod") or options.get("return_lse") or any(return_aux or ()):
        raise NotImplementedError("the CPU's stand-in for flex attention only applies a mask")
    sizes = (*block_mask.shape[:2], query.size(-2), key.size(-2))
    mask = flex.create_mask(block_mask.mask_mod, *sizes, device="cpu")
    output = functional.scaled_dot_product_attention(
        query, key, value, attn_mask=mask, scale=scale, enable_gqa=enable_gqa
    )
    return output if return_aux is None else (output, flex.AuxOutput())


def packed_attention(query, key, value, query_starts, key_starts, *_longest, **options):
    """What varlen_attn computes: attention within each document, and within a window."""
    if options.get("return_aux") or len(query) != len(key):
        raise NotImplementedError("the CPU's stand-in for varlen attention only applies a mask")
    place = torch.arange(len(query))
    documents = [torch.bucketize(place, at, right=True) for at in (query_starts, key_starts)]
    left, right = (len(key) if size < 0 else size for size in options.get("window_size", (-1, -1)))
    behind = place[:, None] - place
    output = functional.scaled_dot_product_attention(
        *(tensor.transpose(0, 1) for tensor in (query, key, value)),
        attn_mask=(documents[0][:, None] == documents[1]) & (behind <= left) & (-behind <= right),
        scale=options.get("scale"),
        enable_gqa=options.get("enable_gqa", False),
    )
    return output.transpose(0, 1)


def replace_attention_kernels() -> None:
    stand_in("scaled_dot_product_attention for the flex and varlen kernels")
    flex.flex_attention, varlen.varlen_attn = masked_attention, packed_attention
    real_compile = torch.compile

    # torchtitan compiles these even in an eager run, which would take a C++ compiler and minutes.
    def compile_the_rest(model=None, **options):
        is_attention = model in (masked_attention, packed_attention, flex.create_block_mask)
        return model if is_attention else real_compile(model, **options)

    torch.compile = compile_the_rest


def reduce_by_plain_sums() -> None:
    stand_in("FSDP reduces by plain sums, since gloo has no PREMUL_SUM")
    set_factor = FSDPModule.set_gradient_divide_factor

    def set_factor_and_sum(module, factor):
        set_factor(module, factor)
        module.set_force_sum_reduction_for_comms(True)

    FSDPModule.set_gradient_divide_factor = set_factor_and_sum


def count_in_floating_point() -> None:
    stand_in("histc in float64, since the CPU has no kernel for integers")
    histc = torch.histc
    torch.histc = lambda values, *bins, **limits: histc(values.double(), *bins, **limits).to(values)


def supply_set_timeout() -> None:
    stand_in("torch's private _set_pg_timeout for set_timeout, which this torch lacks")
    dist.set_timeout = dist.distributed_c10d._set_pg_timeout


def assign(config, path: str, value) -> None:
    """Raises AttributeError if the configuration has no such key."""
    *sections, key = path.split(".")
    section = functools.reduce(getattr, sections, config)
    getattr(section, key)
    setattr(section, key, value)


def parse_setting(argument: str) -> tuple[str, object]:
    path, _, text = argument.partition("=")
    try:
        return path, ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return path, text


def choose_spmd_backend(config) -> None:
    if getattr(config.parallelism, "spmd_backend", None) != "spmd_types":
        return
    if "spmd_types" not in inspect.getsource(_fsdp_param):
        stand_in("the SPMD backend partial_dtensor, since this torch's FSDP lacks spmd_types")
        config.parallelism.spmd_backend = "partial_dtensor"


def configure(model: str, settings: dict[str, object]) -> None:
    """Choose the model on the trainer's command line, and change the settings that it loads."""
    from torchtitan import config as configuration

    name, _, variant = model.partition(":")
    function = variant or f"{name}_debugmodel"
    if hasattr(configuration, "ConfigLoader"):  # from 0.4.0
        loader, method = configuration.ConfigLoader, "load"
        recipes = importlib.import_module(f"torchtitan_recipes.tests.models.{name}")
        length = {**SETTINGS, **settings}["training.max_context_length"]  # it shapes the model
        setattr(recipes, function, functools.partial(getattr(recipes, function), seq_len=length))
        arguments = ["--module", recipes.__name__, "--config", function]
    elif hasattr(configuration, "JobConfig"):  # until 0.2.2
        loader, method = configuration.ConfigManager, "parse_args"
        arguments = ["--model.name", name, "--model.flavor", variant or "debugmodel"]
    else:
        loader, method = configuration.ConfigManager, "parse_args"
        arguments = ["--module", name, "--config", function]
    load = getattr(loader, method)

    def load_and_change(self):
        config = load(self, arguments)
        for path, value in SETTINGS.items():
            with contextlib.suppress(AttributeError):
                assign(config, path, value)
        choose_spmd_backend(config)
        for path, value in settings.items():
            assign(config, path, value)
        return config

    setattr(loader, method, load_and_change)


def report_steps() -> list[int]:
    """Print every digit of what the trainer logs rounded. Returns the steps, as they are logged."""
    names = (
        "torchtitan.observability.metrics",
        "torchtitan.components.metrics",
    )  # it moved in 0.4.0
    (processor,) = {sys.modules[name].MetricsProcessor for name in names if name in sys.modules}
    log, steps = processor.log, []

    def log_in_full(self, step, loss, max_loss, grad_norm, *more, **options):
        log(self, step, loss, max_loss, grad_norm, *more, **options)
        print(f"step {step}: exact_loss={float(loss)!r} exact_grad_norm={float(grad_norm)!r}")
        steps.append(step)

    processor.log = log_in_full
    return steps


def train(model: str, settings: dict[str, object], folder: str) -> list[int]:
    """The trainer chooses each rank's GPU, and makes and destroys the process group."""
    import torchtitan.train

    configure(model, settings)
    steps, start = report_steps(), os.getcwd()
    os.chdir(folder)
    del sys.modules[torchtitan.train.__name__]  # or runpy warns
    runpy.run_module(torchtitan.train.__name__, run_name="__main__")
    os.chdir(start)
    return steps


def main(*arguments: str) -> None:
    (model,) = [argument for argument in arguments if "=" not in argument] or ["llama3"]
    settings = dict(parse_setting(argument) for argument in arguments if "=" in argument)
    # torchtitan binds these names as it is imported, so they come first.
    if not torch.cuda.is_available():
        offer_cpu_as_device()
        replace_attention_kernels()
        reduce_by_plain_sums()
        count_in_floating_point()
        if "training.mixed_precision_param" not in settings:
            stand_in("float32 for mixed precision, since most CPUs emulate bfloat16")
            settings["training.mixed_precision_param"] = "float32"
    if not hasattr(dist, "set_timeout"):
        supply_set_timeout()

    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_CACHE=f"{folder}/cache")
        write_assets(Path(folder, "tests/assets"))
        steps = train(model, settings, folder)
    assert steps, "the trainer logged no step, so this run shows nothing"


if __name__ == "__main__":
    main(*sys.argv[1:])
