"""The torch modules, against PyTorch's and against known values."""

import copy
import itertools

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn, tensor
from torch.testing import assert_close

import embedserve
from embedserve import SGD
from embedserve.torch import (
    Embedding,
    EmbeddingBag,
    EmbeddingBagCollection,
    Optimizer,
    sampled_softmax_loss,
    to_local,
    to_remote,
)

examples = settings(
    max_examples=250,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
names = (f"table{number}" for number in itertools.count())
DTYPES = st.sampled_from([torch.float32, torch.float16, torch.bfloat16])
ID_DTYPES = st.sampled_from([torch.int32, torch.int64])


def strided(data, values):
    if values.ndim == 2 and data.draw(st.booleans()):
        return values.T.contiguous().T
    return values.repeat_interleave(2, -1)[..., ::2] if data.draw(st.booleans()) else values


def small(*shape):
    """Values that every dtype holds exactly, with ties for max mode."""
    return torch.randint(-4, 5, shape) / 2


def compare(client, data, local, *inputs):
    """Checks the output and, through an SGD step of 1, the gradient. PyTorch's are in float32."""
    dtype = data.draw(DTYPES)
    local.weight.data = small(*local.weight.shape)
    remote = to_remote(copy.deepcopy(local).to(dtype), client, SGD(1), prefix=next(names))
    optimizer = Optimizer(remote)
    own = [None if x is None else x.detach().requires_grad_(x.requires_grad) for x in inputs]
    expected, actual = local(*own), remote(*inputs)
    assert_close(actual, expected.to(dtype))
    with torch.no_grad():
        assert_close(remote(*inputs), expected.to(dtype))

    upstream = strided(data, small(*expected.shape))
    expected.backward(upstream)
    actual.backward(upstream.to(dtype))
    optimizer.step()
    stepped = (local.weight - local.weight.grad).detach()
    # Stochastic rounding is off by less than one unit in the last place.
    assert_close(tensor(remote.table.export()), stepped, rtol=torch.finfo(dtype).eps, atol=1e-5)
    if inputs[-1] is not None and inputs[-1].requires_grad:
        assert_close(inputs[-1].grad, own[-1].grad)
    client.drop_table(remote.table.name)


@examples
@given(st.data(), st.integers(1, 6), st.integers(1, 19), st.integers(0, 99))
def test_embedding_matches_pytorch(client, data, rows, dim, seed):
    torch.manual_seed(seed)
    padding = data.draw(st.none() | st.integers(-rows, rows - 1))
    local = nn.Embedding(rows, dim, padding, scale_grad_by_freq=data.draw(st.booleans()))
    shape = data.draw(st.lists(st.integers(0, 4), min_size=1, max_size=3))
    ids = torch.randint(rows, shape, dtype=data.draw(ID_DTYPES))
    compare(client, data, local, strided(data, ids))


@examples
@given(st.data(), st.integers(1, 6), st.integers(1, 19), st.integers(0, 99))
def test_bag_matches_pytorch(client, data, rows, dim, seed):
    torch.manual_seed(seed)
    local = nn.EmbeddingBag(
        rows,
        dim,
        mode=data.draw(st.sampled_from(["sum", "mean", "max"])),
        include_last_offset=data.draw(st.booleans()),
        padding_idx=data.draw(st.none() | st.integers(-rows, rows - 1)),
    )
    id_dtype = data.draw(ID_DTYPES)
    lengths = data.draw(st.lists(st.integers(0, 5), min_size=1, max_size=5))
    if data.draw(st.booleans()):
        shape, offsets = (len(lengths), lengths[0] + 1), None
    else:
        bounds = tensor([0, *itertools.accumulate(lengths)], dtype=id_dtype)
        shape = (sum(lengths),)
        offsets = strided(data, bounds if local.include_last_offset else bounds[:-1])
    weights = None
    if local.mode == "sum" and data.draw(st.booleans()):
        weights = strided(data, small(*shape)).requires_grad_(data.draw(st.booleans()))
    ids = strided(data, torch.randint(rows, shape, dtype=id_dtype))
    compare(client, data, local, ids, offsets, weights)


def gradient(module, loss):
    """Of a module whose table has SGD with a rate of 1."""
    before = module.tables[0].export()
    loss.sum().backward()
    Optimizer(module).step()
    return (before - module.tables[0].export()).tolist()


def test_weights_get_gradients_from_a_frozen_table(client, table):
    bag = EmbeddingBag.from_pretrained(tensor(table.export()), client, "frozen", mode="sum")
    weights = tensor([0.5, 2], requires_grad=True)
    out = bag(tensor([1, 2]), tensor([0]), weights)
    out.sum().backward()
    assert (out.tolist(), weights.grad.tolist()) == ([[11.5, 14]], [7, 11])
    assert not bag(tensor([[1]])).requires_grad


def test_max_sends_gradients_to_the_first_winner_of_the_forward_pass(client):
    table = client.import_table("t", [[1, 9], [5, 2], [5, 9]], optimizer=SGD(1))
    bag = EmbeddingBag(table, mode="max")
    out = bag(tensor([[0, 1, 2]]))
    table.upsert([2], [[50, 90]])
    assert gradient(bag, out) == [[0, 1], [1, 0], [0, 0]]


def test_scale_grad_by_freq_counts_within_each_call(client):
    table = client.import_table("t", [[0]] * 4, optimizer=SGD(1), scale_grad_by_freq=True)
    bag = EmbeddingBag(table, mode="sum")
    assert gradient(bag, bag(tensor([[2, 2, 2, 3]]))) == [[0], [0], [1], [1]]
    bag(tensor([[2, 2, 2, 3]])).sum().backward()
    assert gradient(bag, 4 * bag(tensor([[2, 1]]))) == [[0], [4], [5], [1]]


def test_no_bags_and_bags_of_nothing(table):
    none = tensor([], dtype=torch.int64)
    for mode in "sum", "mean", "max":
        bag = EmbeddingBag(table, mode=mode)
        out = torch.cat([bag(none, none), bag(none.view(2, 0))])
        assert out.tolist() == [[0, 0], [0, 0]]
        assert gradient(bag, out) == [[0, 0]] * 4


def test_inputs_and_outputs_may_be_changed_in_place(table):
    embedding, ids, upstream = Embedding(table), tensor([1]), torch.ones(1, 2)
    embedding(ids).backward(upstream)
    upstream.zero_()
    out = embedding(ids.fill_(2)).mul_(3)
    ids.zero_()
    assert gradient(embedding, out) == [[0, 0], [1, 1], [3, 3], [0, 0]]


class KeyedJaggedTensor:
    """The methods of TorchRec's class that the collection uses."""

    def __init__(self, keys, values, lengths, weights=None):
        self.keys, self.values, self.lengths = (lambda: keys), (lambda: values), (lambda: lengths)
        self.weights_or_none = lambda: weights


def test_a_collection_takes_one_round_trip_and_steps_only_what_was_used(client, table):
    frozen = client.import_table("frozen", [[10, 20, 30]])
    unused = client.create_table("unused", 2, 1, optimizer=embedserve.Adam())
    bags = EmbeddingBagCollection(
        {"a": table, "b": (table, "max"), "c.x": (frozen, "mean"), "d": unused}
    )
    jagged = KeyedJaggedTensor(
        ["b", "other", "a", "c.x", "d"],
        tensor([0, 1, 99, 1, 2, 3, 0, 0, 0]),
        tensor([2, 0, 1, 0, 2, 1, 0, 2, 1, 0]),
    )
    reads = client.status()["reads"]
    out = bags(jagged)
    assert client.status()["reads"] == reads + 1
    assert {name: out[name].tolist() for name in ("a", "b", "c.x")} == {
        "a": [[8, 10], [7, 8]],
        "b": [[3, 4], [0, 0]],
        "c.x": [[0, 0, 0], [10, 20, 30]],
    }
    assert_close(to_local(bags)(jagged), out)
    loss = out["a"].sum() + out["b"].sum() + out["c.x"].sum()
    assert gradient(bags, loss) == [[0, 0], [2, 2], [1, 1], [1, 1]]
    assert (table.info()["step"], unused.info()["step"]) == (1, 0)


def test_a_collection_with_weights_for_all_features_or_for_some(table):
    bags = EmbeddingBagCollection({"a": table, "b": table})
    out = bags(KeyedJaggedTensor(["a", "b"], tensor([0, 1]), tensor([1, 1]), tensor([2.0, 3])))
    assert (out["a"].tolist(), out["b"].tolist()) == ([[2, 4]], [[9, 12]])
    more = bags({"a": (tensor([2]), tensor([1]), tensor([4.0])), "b": tensor([[3, 3]])})
    assert (more["a"].tolist(), more["b"].tolist()) == ([[20, 24]], [[14, 16]])
    loss = sum([*out.values(), *more.values()])
    assert gradient(bags, loss) == [[2, 2], [3, 3], [4, 4], [2, 2]]


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("is_keyed", [False, True])
def test_weights_follow_their_features_past_empty_bags(table, is_keyed, learned):
    ids, lengths = tensor([0, 1, 3]), tensor([0, 0, 2, 0, 0, 1])
    weights = tensor([2.0, 3, 4], requires_grad=learned)
    fields = zip(ids.split([0, 2, 1]), lengths.split(2), weights.split([0, 2, 1]), strict=True)
    given = dict(zip("abc", fields, strict=True))
    bags = EmbeddingBagCollection(dict.fromkeys(given, table))
    out = bags(KeyedJaggedTensor(list(given), ids, lengths, weights) if is_keyed else given)
    rows = torch.cat(list(out.values()))
    assert rows.tolist() == [[0, 0], [0, 0], [11, 16], [0, 0], [0, 0], [28, 32]]
    assert gradient(bags, rows) == [[2, 2], [3, 3], [0, 0], [4, 4]]
    assert not learned or weights.grad.tolist() == [3, 7, 15]


def flat(ids):
    return ids.flatten(), torch.full(ids.shape[:1], ids.shape[1])


def keyed(ids):
    values, lengths = zip(*map(flat, ids.values()), strict=True)
    return KeyedJaggedTensor(list(ids), torch.cat(values), torch.cat(lengths))


FORMS = {
    "2-D": dict,
    "mixed types": lambda ids: ids | {"a": ids["a"].to(torch.uint8), "b": ids["b"].int()},
    "strided": lambda ids: {name: each.T.contiguous().T for name, each in ids.items()},
    "pairs": lambda ids: {name: flat(each) for name, each in ids.items()},
    "mixed forms": lambda ids: ids | {"b": [ids["b"].flatten(), [2, 2]]},
    "keyed": keyed,
    "keyed in another order": lambda ids: keyed(dict(reversed(ids.items()))),
}


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_input_gives_outputs_that_may_be_changed_in_place(client, table, form, dim):
    other = client.import_table("other", torch.ones(1, dim), optimizer=SGD(1))
    bags = EmbeddingBagCollection({"a": table, "b": (table, "mean"), "c": other})
    ids = {"a": tensor([[0], [1]]), "b": tensor([[1, 2], [3, 3]]), "c": tensor([[0] * 3] * 2)}
    out = bags(form(ids))
    assert [each.tolist() for each in out.values()] == [
        [[1, 2], [3, 4]],
        [[4, 5], [7, 8]],
        [[3] * dim] * 2,
    ]
    for each in ids.values():
        each.zero_()
    loss = torch.cat([out["a"].square(), out["b"].mul_(4), out["c"].relu_()], 1)
    assert gradient(bags, loss) == [[2, 4], [8, 10], [2, 2], [4, 4]]
    assert other.export().tolist() == [[-5] * dim]


def test_features_of_a_collection_may_differ_in_bags_and_count_their_own_ids(client):
    table = client.import_table("t", [[0]] * 3, optimizer=SGD(1), scale_grad_by_freq=True)
    bags = EmbeddingBagCollection({"a": table, "b": table})
    out = bags({"a": tensor([[1, 1, 2]]), "b": tensor([[1], [0]])})
    assert gradient(bags, torch.cat([out["a"], 4 * out["b"]])) == [[4], [5], [1]]


def test_gradients_that_torch_keeps_lazily(table):
    """One has a pending sign, and the others are zeros without memory."""
    embedding = Embedding(table)
    negated = torch.complex(torch.ones(2), embedding(tensor(0))).conj().mul(2j).real
    zeros = torch.cat([embedding(tensor(1)), embedding(tensor(2))]).sgn()
    assert gradient(embedding, negated.sum() + zeros.sum()) == [[2, 2], [0, 0], [0, 0], [0, 0]]
    embedding(tensor([3])).backward(torch.tensor([[1j, 2j]]).conj().imag)
    assert gradient(embedding, embedding(tensor(3)))[3] == [0, -1]


def test_large_and_small_gradients_make_one_step(client):
    table = client.create_table("t", 512, 2, initializer=embedserve.Constant(0), optimizer=SGD(1))
    embedding = Embedding(table)
    outputs = [embedding(tensor(ids)) for ids in ([0], [1] * 600, [0, 1])]
    assert gradient(embedding, torch.cat(outputs)) == [[2] * 512, [601] * 512]
    assert table.info()["step"] == 1


def test_prefetched_rows_lack_at_most_one_step(table):
    embedding, ids = Embedding(table), tensor([0])
    optimizer = Optimizer(embedding)

    def after_steps(count):
        table.upsert([0], [[0, 0]])
        embedding.prefetch(ids)
        embedding._prefetched[-1].rows.result()
        for _ in range(count):
            embedding(tensor([0, 1])).sum().backward()
            optimizer.step()
        return embedding(ids.clone())[0, 0].item()

    assert (after_steps(1), embedding(ids)[0, 0].item(), after_steps(2)) == (0, -1, -2)


def test_sampled_softmax_approaches_the_full_one(client):
    torch.manual_seed(0)
    weight, queries = torch.randn(20, 4, requires_grad=True), torch.randn(8, 4)
    targets = torch.arange(8)
    items = Embedding.from_pretrained(weight, client, "items", optimizer=SGD(1))
    items.table.set_sampling_weights(torch.arange(20), torch.arange(1, 21))
    expected = nn.functional.cross_entropy(queries @ weight.T / 2, targets)
    expected.backward()
    loss = sampled_softmax_loss(queries, targets, items, 50_000, temperature=2)
    assert_close(loss, expected, rtol=0, atol=0.02)
    assert_close(tensor(gradient(items, loss)), weight.grad, rtol=0, atol=0.005)


def test_a_model_goes_to_the_server_and_comes_back(client):
    model = nn.ModuleDict(
        {
            "words": nn.Embedding(5, 3, padding_idx=1, max_norm=1),
            "bag": nn.EmbeddingBag(4, 2, mode="max"),
            "tied": nn.Embedding(4, 2),
            "frozen": nn.Embedding(2, 2, dtype=torch.bfloat16).requires_grad_(False),
            "kept": nn.Embedding(2, 2),
        }
    )
    model.tied.weight = model.bag.weight
    model["alias"] = model.words
    ids = tensor([[0, 1]])
    expected = {name: module(ids) for name, module in model.items()}
    to_remote(model, client, SGD(), prefix="m.", skip=["kept"])
    assert [(t.name, t.frozen) for t in client.tables()] == [
        ("m.bag", False),
        ("m.frozen", True),
        ("m.words", False),
    ]
    assert [name for name, _ in model.named_parameters()] == ["kept.weight"]
    assert_close({name: module(ids) for name, module in model.items()}, expected)
    to_local(model)
    assert_close({name: module(ids) for name, module in model.items()}, expected)
    assert model.tied.weight is model.bag.weight and model.alias is model.words
    assert model.words.weight.requires_grad and not model.frozen.weight.requires_grad
    assert (model.words.padding_idx, model.words.max_norm) == (1, 1)
    with pytest.raises(embedserve.AlreadyExists):
        to_remote(model, client, SGD(), prefix="m.", skip=["kept"])


def tied_to_a_linear_layer():
    model = nn.Sequential(nn.Embedding(2, 2), nn.Embedding(2, 2), nn.Linear(2, 2))
    model[2].weight = model[1].weight
    return model


def weighted(table, weights, mode="sum"):
    bags = EmbeddingBagCollection({"a": table, "b": (table, mode)})
    return bags({"a": (ONE, ONE + 1, ONE.float()), "b": (ONE, ONE + 1, weights)})


def pair(table):
    return EmbeddingBagCollection({"a": table, "b": table})


class Scaled(nn.Embedding):
    pass


ONE, TWO, ROWS = tensor([0]), tensor([0, 1]), torch.ones(2, 2)
BAD_CALLS = [
    ("expected a table", lambda t: Embedding(4)),
    ("'device' is not supported", lambda t: Embedding(t, device="cpu")),
    ("padding_idx is 0", lambda t: Embedding(t, padding_idx=0)),
    ("mode", lambda t: EmbeddingBag(t, mode=None)),
    ("integers", lambda t: Embedding(t)(tensor([0.0]))),
    ("1-D without", lambda t: EmbeddingBag(t)(ONE)),
    ("2-D with", lambda t: EmbeddingBag(t)(ONE[None], ONE)),
    ("start with 0", lambda t: EmbeddingBag(t)(TWO, tensor([1]))),
    ("start with 0", lambda t: EmbeddingBag(t)(TWO, TWO[:0])),
    (r"offsets\[1\] is 2", lambda t: EmbeddingBag(t, "max")(TWO, tensor([0, 2, 1]))),
    (r"offsets\[1\] is 3", lambda t: EmbeddingBag(t)(TWO, tensor([0, 3]))),
    ("last offset is 1", lambda t: EmbeddingBag(t, include_last_offset=True)(TWO, TWO)),
    ('need mode "sum"', lambda t: EmbeddingBag(t)(ONE, ONE, torch.ones(1))),
    ("shape", lambda t: EmbeddingBag(t, "sum")(ONE, ONE, torch.ones(2))),
    ('no feature "a"', lambda t: EmbeddingBagCollection({"a": t})({"b": ONE[None]})),
    ("lengths", lambda t: EmbeddingBagCollection({"a": (t, "max")})({"a": (ONE, tensor([2, -1]))})),
    ('lengths of "a"', lambda t: pair(t)({"a": (TWO, ONE + 1), "b": (ONE, ONE + 2)})),
    ('lengths of "a"', lambda t: pair(t)({"a": (ONE, ONE[:0]), "b": (ONE, TWO * 2)})),
    ('of "b" need mode "sum"', lambda t: weighted(t, ONE.float(), "mean")),
    ('of "b" must be a floating', lambda t: weighted(t, ONE)),
    ('of "b" have the shape', lambda t: weighted(t, TWO.float())),
    ("floating", lambda t: pair(t)(KeyedJaggedTensor(["a", "b"], TWO, TWO * 2, TWO))),
    ('"b" must be 2-D', lambda t: pair(t)({"a": ONE[None], "b": ONE})),
    ('"b" must be 2-D', lambda t: pair(t)({"a": (ONE, ONE + 1), "b": (ONE[None], ONE + 1)})),
    ('ids of "b" must be integers', lambda t: pair(t)({"a": ONE[None], "b": ONE[None].bool()})),
    ('ids of "a" must be integers', lambda t: pair(t)({"a": ROWS, "b": ROWS})),
    ("lengths", lambda t: pair(t)(KeyedJaggedTensor(["a", "b"], TWO, TWO))),
    ("lengths", lambda t: pair(t)(KeyedJaggedTensor(["b", "a"], TWO, TWO))),
    ("lengths", lambda t: to_local(pair(t))(KeyedJaggedTensor(["a", "b"], TWO, TWO))),
    ("miss is 'nan'", lambda t: Embedding(t, miss="nan")),
    ("needs an optimizer", lambda t: Embedding.from_pretrained(ROWS, t.client, "u", freeze=False)),
    ("mode", lambda t: EmbeddingBag.from_pretrained(ROWS, t.client, "u", mode="avg")),
    ("float64", lambda t: Embedding.from_pretrained(ROWS.double(), t.client, "u")),
    ("shares its weight", lambda t: to_remote(tied_to_a_linear_layer(), t.client, SGD())),
    ("Scaled", lambda t: to_remote(Scaled(1, 1), t.client, SGD())),
    ("norm_type", lambda t: to_remote(nn.Embedding(1, 1, None, 1, 1), t.client, SGD())),
    ("model itself", lambda t: Optimizer(Embedding(t).parameters())),
    ("no remote table", lambda t: Optimizer(nn.Linear(1, 1))),
]


@pytest.mark.parametrize(("message", "call"), BAD_CALLS)
def test_what_is_wrong_or_unsupported_raises(table, message, call):
    with pytest.raises(embedserve.InvalidArgument, match=message):
        call(table)
    assert len(table.client.tables()) == 1
