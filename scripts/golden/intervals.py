"""Writes tests/fixtures/statistics/scipy.json: intervals and p-values as SciPy gives them."""

import json
from pathlib import Path

import numpy as np
from scipy import integrate, optimize, stats

OUT = Path(__file__).resolve().parents[2] / "tests/fixtures/statistics/scipy.json"


def paired_low(n: int, lost: int, gained: int) -> float:
    """Gaffke's lower end for differences of -1, 0 and 1, as an integral over two beta variables.

    With the added value, the mean is s * (2g - 1): s is the weight of all that differ, and g the
    gains' part of that.
    """
    differing = stats.beta(lost + 1 + gained, n - lost - gained)
    if gained == 0:
        return -float(differing.ppf(0.975))
    gains = stats.beta(gained, lost + 1)

    def chance_below(t: float) -> float:
        def given(s: float) -> float:
            return float(differing.pdf(s) * gains.cdf((1 + t / s) / 2))

        start, end = differing.ppf([1e-13, 1 - 1e-13])
        return float(integrate.quad(given, start, end, points=[abs(t)], epsabs=1e-11)[0])

    return float(optimize.brentq(lambda t: chance_below(t) - 0.025, -1, 1, xtol=1e-12))


def main() -> None:
    proportions = []
    for k, n in [(0, 1), (1, 1), (0, 20), (17, 20), (20, 20), (1156, 1838), (1, 10**5)]:
        low, high = stats.binomtest(k, n).proportion_ci(method="exact")
        proportions.append({"k": k, "n": n, "low": low, "high": high})

    pairs = []
    for n, lost, gained in [(5, 1, 1), (20, 19, 0), (50, 15, 1), (1000, 3, 40), (10**4, 900, 800)]:
        pairs.append(
            {
                "n": n,
                "lost": lost,
                "gained": gained,
                "low": paired_low(n, lost, gained),
                "high": -paired_low(n, gained, lost),
                "p": stats.binomtest(lost, lost + gained).pvalue,
            }
        )

    students = []
    rng = np.random.default_rng(0)
    for n in [2, 5, 40]:
        full = np.round(-rng.uniform(5, 5.5, n), 3)
        cell = np.round(full - rng.normal(0.3, 0.2, n), 3)
        students.append(
            {
                "full": full.tolist(),
                "cell": cell.tolist(),
                "log_perplexity": list(stats.ttest_1samp(-cell, 0).confidence_interval()),
                "log_ratio": list(stats.ttest_rel(-cell, -full).confidence_interval()),
            }
        )

    groups = {"proportions": proportions, "pairs": pairs, "students": students}
    lists = [
        f'"{name}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]"
        for name, rows in groups.items()
    ]
    OUT.write_text("{" + ",\n".join(lists) + "}\n")


if __name__ == "__main__":
    main()
