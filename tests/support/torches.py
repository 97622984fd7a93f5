"""Small stand-ins for releases of torch, which serve a validation that has `once = true`."""

SEEDS = "import random, types\ndefault_generator = types.SimpleNamespace(manual_seed=random.seed)"
LIBRARIES = {"cuda": "torch/lib/libtorch_cuda.so", "rocm": "torch/lib/libtorch_hip.so"}


def add_torch(index, version, code="", build=None, requires=()):
    files = {"torch/__init__.py": f"__version__ = {version!r}\n{SEEDS}\n{code}\n"}
    files["torch/distributed/__init__.py"] = ""
    files |= {LIBRARIES[build]: ""} if build else {}
    return index.wheel("torch", version, files, requires=requires)


def add_proof(ws, body, **keys):
    """It imports `toy` and `torch`, and starts no process group."""
    (script := ws.root / "validation/proof.py").write_text(f"import toy, torch\n{body}\n")
    ws.add_table(script=str(script.relative_to(ws.root)), ranks=1, once=True, **keys)
