"""How near healthy transforms of random sizes come to their limits. 1 would be a false alarm."""

import random
import sys

import common

from pytest_hwval.workloads.fft import tokens
from pytest_hwval.workloads.fft.accuracy import accuracy
from pytest_hwval.workloads.fft.spec import FftCase

EPSILON = {"single": 5e-7, "double": 1e-15}


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    options = parser.parse_args()
    backend, chance = common.open_backend(options), random.Random(0)
    shares: dict[str, list[tuple[float, str]]] = {precision: [] for precision in EPSILON}
    for seed in range(options.cases):
        axes = chance.choice((1, 1, 2, 3))
        lengths = tuple(int(2 ** chance.uniform(0, 17 / axes)) for _ in range(axes))
        kind = f"{chance.choice(('complex', 'real'))}_{chance.choice(('forward', 'inverse'))}"
        precision = chance.choice(list(EPSILON))
        problem = tokens.parse(tokens.write(kind, lengths, precision, "op", chance.choice((1, 3))))
        result = accuracy(backend, FftCase(problem, seed, host_reference=seed % 4 > 0))
        assert not result.corruption, result.corruption
        epsilon = max(
            max(errors.l2 / problem.l2_growth, errors.linf / problem.linf_growth)
            for errors in (result.transform, result.round_trip)
        )
        shares[precision].append((epsilon / EPSILON[precision], problem.token.split("_istride")[0]))
    for found in shares.values():
        print(*(f"{share:.2f} {token}" for share, token in sorted(found)[-4:]), sep="\n")
    sys.exit(max(max(found)[0] for found in shares.values()) >= 1)


if __name__ == "__main__":
    main()
