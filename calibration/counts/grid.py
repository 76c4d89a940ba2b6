"""A grid of simulation designs, on which whichmodel and a peer each count the same samples."""

import subprocess
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Design:
    """One row of a grid.

    Attributes:
        name: The row label. It is also part of the seed, so renaming a design changes its samples.
        count: The generating count.
        simulate_data: A function of a random generator.
        is_normal: Whether the data follow the model that the peer assumes.
    """

    name: str
    count: int
    simulate_data: Callable[[np.random.Generator], pd.DataFrame]
    is_normal: bool


@dataclass(frozen=True)
class Grid:
    """The designs of one command. A module of this package offers one as `GRID`.

    Attributes:
        designs: The rows.
        recommend_count: whichmodel's recommended count for a sample.
        peer_name: The heading of the peer's column.
        count_by_peer: The peer's count for each of several samples.
        draws: The default number of samples per design.
        subtotal_label: The label of the summary row for the designs with `is_normal`.
    """

    designs: Sequence[Design]
    recommend_count: Callable[[pd.DataFrame], int | None]
    peer_name: str
    count_by_peer: Callable[[Sequence[pd.DataFrame]], list[int]]
    draws: int
    subtotal_label: str = "Normal designs"


def measure_design(grid: Grid, design: Design, draws: int, seed: int) -> np.ndarray:
    """Return whether each count is right, shape (draw, 2): whichmodel's, then the peer's."""
    rng = np.random.default_rng([seed, zlib.crc32(design.name.encode())])
    samples = [design.simulate_data(rng) for _ in range(draws)]
    counts = [grid.recommend_count(sample) for sample in samples]
    return design.count == np.array([counts, grid.count_by_peer(samples)]).T


def run_peer(function_source: str, samples: Sequence[pd.DataFrame]) -> list[int]:
    """Return the count that the R function in `function_source` gives for each of `samples`."""
    with TemporaryDirectory() as directory:
        for index, sample in enumerate(samples):
            sample.to_csv(Path(directory, f"{index}.csv"), index=False)
        script = (
            f"set.seed(1)\ncount_sample <- {function_source}\n"
            f"paths <- paste0(seq_len({len(samples)}) - 1, '.csv')\n"
            "counts <- sapply(paths, function(path) count_sample(read.csv(path)))\n"
            "writeLines(as.character(counts), 'counts.txt')\n"
        )
        Path(directory, "peer.R").write_text(script)
        subprocess.run(["Rscript", "peer.R"], cwd=directory, check=True, stdout=subprocess.DEVNULL)
        return [int(line) for line in Path(directory, "counts.txt").read_text().split()]


def format_results(grid: Grid, results: Sequence[np.ndarray]) -> str:
    """Tabulate the percentage of right counts in each design's result from `measure_design`."""
    pairs = list(zip(grid.designs, results, strict=True))
    rows = [
        [design.name, design.count, *(f"{share:.0%}" for share in result.mean(axis=0))]
        for design, result in pairs
    ]
    normal_results = [result for design, result in pairs if design.is_normal]
    for label, selected in {grid.subtotal_label: normal_results, "All designs": results}.items():
        is_right = np.concatenate(selected)
        gains = 100.0 * is_right[:, 0] - 100.0 * is_right[:, 1]
        difference = f"{gains.mean():+.1f}, SE {gains.std(ddof=1) / np.sqrt(len(gains)):.1f}"
        shares = (f"**{share:.1%}**" for share in is_right.mean(axis=0))
        rows.append([f"**{label}** (difference {difference})", "", *shares])
    lines = [["Design", "Count", "whichmodel", grid.peer_name], ["---"] * 4, *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
