"""Prediction from 200 chosen rows, beside scikit-learn from 400 random ones, on the rows not read.

python benchmarks/prediction.py TABLE... [--seeds 5] [--variant blend,relative,pool ...] [--carry]

With --carry, each table is learnt from 50 rows and the predictors of all the other tables.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from edgesmith.edge_render.perf.choices import Loss, Model, Strategy
from edgesmith.edge_render.perf.learner import learn
from edgesmith.edge_render.perf.predictor import load_predictor
from edgesmith.edge_render.perf.sources import TableSource
from edgesmith.edge_render.perf.space import ROW, Rows, as_settings, take
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

OWN_ROWS, PEER_ROWS = 200, 400
CARRIED_ROWS = 50


def timed_rows(source: TableSource) -> tuple[Rows, np.ndarray]:
    rows = source.draw(np.random.default_rng(0), source.default_budget, [])
    assert rows is not None
    times = np.array([time for _, time in source.measure(as_settings(rows))])
    return take(rows, ~np.isnan(times)), times[~np.isnan(times)]


def peer_error(rows: Rows, times: np.ndarray, seeds: int) -> float:
    """That of the best peer. Their rows all have times, whereas failed rows count against our budget."""
    columns = [column for name, column in rows.items() if name != ROW]
    inputs = np.column_stack(
        [c if c.dtype.kind == "f" else np.unique(c, return_inverse=True)[1] for c in columns]
    )
    errors = []
    for seed in range(seeds):
        train, test = np.split(np.random.default_rng(seed).permutation(len(times)), [PEER_ROWS])
        kinds = ExtraTreesRegressor, GradientBoostingRegressor, HistGradientBoostingRegressor
        models = [kind(random_state=seed).fit(inputs[train], np.log(times[train])) for kind in kinds]
        errors.append(
            [np.abs(np.exp(model.predict(inputs[test])) / times[test] - 1).mean() for model in models]
        )
    return float(np.mean(errors, axis=0).min())


def own_scores(
    source: TableSource, rows: Rows, times: np.ndarray, variant: str, seed: int, earlier: list[Path]
) -> tuple[float, float]:
    model, loss, strategy = variant.split(",")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "predictor"
        choices = {"model": Model(model), "loss": Loss(loss), "strategy": Strategy(strategy)}
        unread = ~np.isin(
            rows[ROW],
            learn(
                source,
                path,
                budget=CARRIED_ROWS if earlier else OWN_ROWS,
                seed=seed,
                from_=earlier,
                **choices,
            ).rows,
        )
        predicted, low, high = load_predictor(path).predict(take(rows, unread))
    true = times[unread]
    return np.abs(predicted / true - 1).mean(), ((low <= true) & (true <= high)).mean()


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--variant", nargs="+", default=["blend,relative,pool"])
    parser.add_argument("--carry", action="store_true")
    arguments = parser.parse_args()
    known = {}
    for index, path in enumerate(arguments.tables if arguments.carry else ()):
        known[path] = learn(TableSource([path]), folder / f"{index}.perf").files[0]
    scores: dict[str, list[tuple[float, float, float]]] = {variant: [] for variant in arguments.variant}
    for path in arguments.tables:
        source = TableSource([path])
        rows, times = timed_rows(source)
        peer = peer_error(rows, times, arguments.seeds)
        earlier = [predictor for other, predictor in known.items() if other != path]
        for variant, results in scores.items():
            runs = [
                own_scores(source, rows, times, variant, seed, earlier) for seed in range(arguments.seeds)
            ]
            error, covered = np.mean(runs, axis=0)
            results.append((peer, error, covered))
            print(
                f"{path.name:30} {variant:24} peer {peer:6.1%}  ours {error:6.1%}  covered {covered:.1%}",
                flush=True,
            )
    for variant, results in scores.items():
        peer, error, covered = np.exp(np.log(results).mean(axis=0))
        print(
            f"{'geometric mean':30} {variant:24} peer {peer:6.1%}  ours {error:6.1%}  covered {covered:.1%}"
        )


if __name__ == "__main__":
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
