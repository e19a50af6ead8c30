"""How true the HU of soft tissue are under scatter, beam hardening and truncation.

python Testing/benchmarks/true_hu.py [--set validation] [--cases NAME...]
"""

import argparse
from pathlib import Path

from cbctmar_training.evaluation.sets import CACHE, DATA
from cbctmar_training.evaluation.shading import evaluate_head_phantom, evaluate_shading
from cbctmar_training.evaluation.shading_scenes import SCENES
from cbctmar_training.evaluation.tables import markdown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=[*SCENES, "head-phantom"], default="test")
    parser.add_argument("--cases", nargs="+", metavar="NAME")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--cache", type=Path, default=CACHE)
    given = parser.parse_args()
    if given.set == "head-phantom":
        print(markdown(evaluate_head_phantom(given.data)))
    else:
        print(markdown(evaluate_shading(given.set, given.cases, data=given.data, cache=given.cache)))


if __name__ == "__main__":
    main()
