"""A digest of the code that each model compiles to, to show that a change to the compiler changes no byte.

python benchmarks/generated_code.py [FOLDER_OR_MODEL...] [--random N] [--save FILE | --compare FILE]

Save with the Python of one checkout, and compare with the Python of the other.
"""

import argparse
import hashlib
import importlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen import compiler

RANDOM_KINDS = ("convolution", "depthwise", "dense", "pooling", "binary", "network", "point_network")
RANDOM_KINDS += ("table", "routing", "winograd", "unstaged", "few_taps")

Files = dict[str, str]


def given_models(paths: list[Path]) -> Iterator[tuple[str, Files]]:
    for given in paths:
        for path in sorted(given.glob("*.tflite")) if given.is_dir() else [given]:
            try:
                yield path.stem, compiler.compile_graph(load_graph(path)).files
            except EdgesmithError:
                yield path.stem, {}


def random_models(count: int) -> Iterator[tuple[str, Files]]:
    """The test suite's graphs, from the checkout whose compiler is running."""
    sys.path.append(str(Path(compiler.__file__).parents[1] / "tests"))
    kernels, operators, plans, tangles = (
        importlib.import_module(f"support.{name}")
        for name in ("kernel_cases", "operator_cases", "plans", "tangles")
    )
    makers = [getattr(kernels, kind) for kind in RANDOM_KINDS if hasattr(kernels, kind)] + [tangles.tangle]
    for maker in makers:
        for seed in range(count):
            yield f"{maker.__name__} {seed}", plans.compile_at_random(maker(seed), "model", seed).files
    for name, case in operators.CASES.items() if count else ():
        yield name, compiler.compile_graph(case.sample(0)[0]).files


def digests(files: Files) -> Files:
    return {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in files.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--random", type=int, default=6, help="random graphs of each kind")
    parser.add_argument("--save", type=Path)
    parser.add_argument("--compare", type=Path, help="only the models that both runs have are compared")
    options = parser.parse_args()
    sources = (given_models(options.models), random_models(options.random))
    found = {name: digests(files) for source in sources for name, files in source}
    if options.save:
        options.save.write_text(json.dumps(found, indent=1), encoding="utf-8")
    if not options.compare:
        print(f"{len(found)} models")
        return 0
    before = json.loads(options.compare.read_text(encoding="utf-8"))
    common = [name for name in found if name in before]
    changed = [name for name in common if found[name] != before[name]]
    for name in changed:
        print(f"{name}:", *sorted({file for file, _ in found[name].items() ^ before[name].items()}))
    print(f"{len(common) - len(changed)} of {len(common)} models are byte-identical")
    return bool(changed)


if __name__ == "__main__":
    sys.exit(main())
