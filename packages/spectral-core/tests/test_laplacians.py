import pytest
import torch

from spectral_core import NonFiniteError, count_components, laplacian, laplacian_eigvalsh

# A path a - b - c with weights 1 and 3, and a node on its own.
WEIGHTS = torch.tensor([[0.0, 1, 0, 0], [1, 0, 3, 0], [0, 3, 0, 0], [0, 0, 0, 0]])
ROOT = 3**0.5 / 2


@pytest.mark.parametrize(
    ("normalization", "rows"),
    [
        ("none", [[1.0, -1, 0], [-1, 4, -3], [0, -3, 3]]),
        ("rw", [[1, -1, 0], [-0.25, 1, -0.75], [0, -1, 1]]),
        ("sym", [[1, -0.5, 0], [-0.5, 1, -ROOT], [0, -ROOT, 1]]),
    ],
)
def test_a_laplacian_worked_by_hand(device, normalization, rows):
    expected = torch.block_diag(torch.tensor(rows), torch.zeros(1, 1))
    assert torch.allclose(laplacian(WEIGHTS.to(device), normalization).cpu(), expected)


def textbook(weights, normalization, self_loops):
    weights, identity = (weights.double() + weights.mT) / 2, torch.eye(weights.shape[-1])
    weights = weights if self_loops else weights * (1 - identity)
    degrees = weights.sum(-1)
    if normalization == "none":
        return degrees.diag_embed() - weights
    return identity - weights / (degrees[..., None] * degrees[..., None, :]).sqrt()


@pytest.mark.parametrize("n", [5, 33, 100, 257])
@pytest.mark.parametrize("normalization", ["sym", "rw", "none"])
@pytest.mark.parametrize("self_loops", [True, False])
def test_spectra_of_attention_agree_with_the_textbook(
    attention, error, device, n, normalization, self_loops
):
    weights = attention(12, n)
    values = laplacian_eigvalsh(weights.to(device), normalization, self_loops=self_loops)
    assert error(values, textbook(weights, normalization, self_loops)) < 1e-5
    assert (values[:, 0] == 0).all()
    assert (values.diff() >= 0).all()


@pytest.mark.parametrize("scale", [1e-38, 1e-20, 1e20, 3e37])
def test_the_normalized_spectrum_ignores_scale(error, device, scale):
    weights = (1 + torch.rand(10, 30, 30, generator=torch.Generator().manual_seed(0))) * scale
    assert error(laplacian_eigvalsh(weights.to(device)), textbook(weights, "sym", True)) < 1e-5


@pytest.mark.parametrize("n", [6, 48, 120])
def test_each_piece_gives_an_exact_zero_and_a_weak_edge_does_not(attention, device, n):
    index = torch.arange(n)
    weights = (attention(10, n) + 0.01).to(device)
    weights[3] *= (index[:, None] % 3 == index % 3).to(device)
    weights[4], weights[5] = 0, torch.eye(n)
    weights[6] *= (index[:, None] % 2 == index % 2).to(device)
    weights[6, 1, 0] = 1e-9
    pieces = [1, 1, 1, 3, n, n, 1, 1, 1, 1]
    values = laplacian_eigvalsh(weights)
    assert count_components(weights).tolist() == (values == 0).sum(1).tolist() == pieces
    expected = torch.linalg.eigvalsh(textbook(weights[6].cpu(), "sym", True))[1]
    assert float(values[6, 1]) == pytest.approx(float(expected), rel=0.01, abs=0)


def test_equal_weights_do_not_pile_up_rounding(device):
    values = laplacian_eigvalsh(torch.full((1500, 1500), 0.1, device=device), "none")
    assert (values[1:] / 150 - 1).abs().max() < 4e-6


def test_a_single_node_has_the_spectrum_zero(device):
    assert not laplacian_eigvalsh(torch.ones(2000, 1, 1, device=device)).any()


@pytest.mark.parametrize("function", [laplacian, laplacian_eigvalsh])
@pytest.mark.parametrize("n", [4, 50])
def test_bad_weights_name_the_matrix(attention, device, function, n):
    weights = attention(10, n).to(device)
    weights[7, 1, 2] = -1e-3
    with pytest.raises(ValueError, match=r"matrix \[7\] holds a negative"):
        function(weights)
    weights[4, 2, 2] = torch.nan
    with pytest.raises(NonFiniteError, match=r"matrix \[4\]"):
        function(weights)
    with pytest.raises(ValueError, match="expected 'sym', 'rw' or 'none'"):
        function(weights, "symmetric")


@pytest.mark.slow
def test_spectra_of_real_attention_agree_with_lapack(error):
    transformers = pytest.importorskip("transformers")
    name = "openai-community/gpt2"
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
    tokens = transformers.AutoTokenizer.from_pretrained(name)(torch.nn.Conv2d.__doc__).input_ids
    with torch.no_grad():
        layers = model(torch.tensor([tokens[:150]]), output_attentions=True).attentions
    for span in (slice(0, 150), slice(0, 33), slice(100, 150)):
        weights = torch.cat(layers)[..., span, span]
        assert error(laplacian_eigvalsh(weights), textbook(weights, "sym", True)) < 1e-5
