"""Seeded random requests against a plain model in double precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stock_client import array, batch, feature, floats

DTYPES = ["DTYPE_FLOAT32", "DTYPE_FLOAT16", "DTYPE_BFLOAT16"]
OPTIMIZERS = [
    {"sgd": {}},
    {"adagrad": {"eps": 1e-3, "lr_decay": 0.1, "initial_accumulator_value": 0.5}},
    {"rowwise_adagrad": {"eps": 1e-3}},
    {"adam": {"eps": 1e-3, "beta1": 0.5}},
]


def random_tables(rng, dtypes=DTYPES):
    tables = {}
    for name in "abc":
        rows = int(rng.choice([1, 7, 60]))
        tables[name] = {
            "rows": rows,
            "dim": int(rng.choice([1, 3, 4, 17, 64])),
            "dtype": rng.choice(dtypes),
            "padding_idx": int(rng.integers(rows)) if rng.random() < 0.5 else None,
            "scale_grad_by_freq": bool(rng.random() < 0.3),
            "partitions": int(rng.choice([1, 2, 5])),
            "seed": int(rng.integers(99)),
            "optimizer": OPTIMIZERS[rng.integers(4)] | {"learning_rate": 0.1, "weight_decay": 0.01},
        }
    return tables


def random_batch(rng, tables, modes):
    """A batch, and for each reply row its table, mode, ids and weights."""
    weighted = rng.random() < 0.3
    features, bags = [], []
    for _ in range(rng.integers(1, 5)):
        name, mode = rng.choice(list(tables)), "sum" if weighted else rng.choice(modes)
        lengths = rng.choice([0, 1, 2, 5, 40], rng.integers(5))
        features.append(feature(name, mode, bags=len(lengths)))
        for length in lengths:
            weights = rng.normal(size=length) if weighted else np.ones(length)
            bags.append((name, mode, rng.integers(tables[name]["rows"], size=length), weights))
    select = rng.integers(len(bags), size=6) if bags and rng.random() < 0.4 else None
    request = batch(
        features,
        np.int64([i for bag in bags for i in bag[2]]),
        [len(bag[2]) for bag in bags],
        np.float32([w for bag in bags for w in bag[3]]) if weighted else None,
        select,
    )
    rows = []
    for name, mode, ids, weights in bags if select is None else [bags[i] for i in select]:
        if mode is None:
            rows += [(name, mode, ids[i : i + 1], weights[:1]) for i in range(len(ids))]
        else:
            kept = ids != tables[name]["padding_idx"]
            rows.append((name, mode, ids[kept], weights[kept]))
    return request, rows


def pool(values, mode, weights):
    if len(values) == 0:
        return np.zeros(values.shape[1])
    return values.max(0) if mode == "max" else weights @ values / (len(values) ** (mode == "mean"))


@pytest.mark.parametrize("seed", range(4))
def test_lookups(service, seed):
    rng = np.random.default_rng(seed)
    tables = random_tables(rng)
    for name, options in tables.items():
        service.create(name, **options)
    stored = {name: service.scan(name).astype(float) for name in tables}
    for _ in range(25):
        request, rows = random_batch(rng, tables, [None, "sum", "mean", "max"])
        want = [v for name, mode, ids, w in rows for v in pool(stored[name][ids], mode, w)]
        got = array(service.call("Lookup", batch=request).values)
        assert_allclose(got.ravel(), want, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dim", [1, 3, 5, 50, 1025, 8192])
def test_every_dim(service, dim, dtype):
    values = np.float32(np.random.default_rng(dim).integers(-20, 20, (3, dim)))
    service.create(values=values, dtype=dtype, optimizer={"sgd": {}, "learning_rate": 1})
    assert_array_equal(service.lookup("t", [2, 0, 2], [3], "sum"), [values[0] + 2 * values[2]])
    service.push("t", [1, 1], values[:1], [2], "sum")
    assert_array_equal(service.lookup("t", [0, 1, 2]), values - [[0], [2], [0]] * values[0])


class ModelTable:
    def __init__(self, options, values):
        self.options, self.values, self.step = options, values.astype(float), 0
        self.first, self.second = np.zeros_like(self.values), np.zeros_like(self.values)

    def update(self, sums, counts):
        self.step += 1
        optimizer = self.options["optimizer"]
        for row in np.flatnonzero(counts):
            if row == self.options["padding_idx"]:
                continue
            g = sums[row] / counts[row] ** self.options["scale_grad_by_freq"]
            g += 0.01 * self.values[row]
            if "adagrad" in optimizer:
                self.second[row] += g * g
                g /= (np.sqrt(0.5 + self.second[row]) + 1e-3) * (1 + 0.1 * (self.step - 1))
            elif "rowwise_adagrad" in optimizer:
                self.second[row] += np.mean(g * g)
                g /= np.sqrt(self.second[row]) + 1e-3
            elif "adam" in optimizer:
                self.first[row] = 0.5 * self.first[row] + 0.5 * g
                self.second[row] = 0.999 * self.second[row] + 0.001 * g * g
                g = self.first[row] / (np.sqrt(self.second[row]) + 1e-3)
                g *= np.sqrt(1 - 0.999**self.step) / (1 - 0.5**self.step)
            self.values[row] -= 0.1 * g


def random_push(rng, tables):
    request, rows = random_batch(rng, tables, [None, "sum", "mean"])
    gradients = [np.float32(rng.normal(size=tables[row[0]]["dim"])) for row in rows]
    flat = floats(np.concatenate([np.float32([]), *gradients]))
    return {"batch": request, "gradients": flat}, zip(rows, gradients, strict=True)


@pytest.mark.parametrize("seed", range(6))
def test_pushes(service, seed):
    rng = np.random.default_rng(seed)
    tables = random_tables(rng, DTYPES[:1])
    models = {}
    for name, options in tables.items():
        service.create(name, **options)
        models[name] = ModelTable(options, service.scan(name))
    for _ in range(10):
        request, rows = random_push(rng, tables)
        service.call("Push", **request)
        sums = {name: np.zeros_like(model.values) for name, model in models.items()}
        counts = {name: np.zeros(len(model.values)) for name, model in models.items()}
        for (name, mode, ids, weights), gradient in rows:
            shares = weights / max(len(ids), 1) ** (mode == "mean")
            np.add.at(sums[name], ids, np.outer(shares, gradient))
            np.add.at(counts[name], ids, 1)
        for name in {each["table"] for each in request["batch"]["features"]}:
            models[name].update(sums[name], counts[name])
    for name, model in models.items():
        assert_allclose(service.scan(name), model.values, rtol=1e-4, atol=1e-4)
        assert service.info(name).step == model.step


@pytest.mark.parametrize("seed", range(4))
def test_training_gives_the_same_bits_on_any_shards_and_devices(service, connect, seed):
    def train(on):
        rng = np.random.default_rng(seed)
        tables = random_tables(rng)
        for name, options in tables.items():
            on.create(name, **options, max_norm=3 if name == "a" else None)
        for _ in range(10):
            on.call("Push", **random_push(rng, tables)[0])
        pages = on.call("Scan", table="a", more_tables="bc", include_optimizer_state=True)
        return [page.SerializeToString() for page in pages]

    assert train(service) == train(connect("cpu"))
