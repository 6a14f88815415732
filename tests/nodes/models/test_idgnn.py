import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphtide as gt
from graphtide.nodes.models.idgnn.bilevel import BilevelState, bilevel_backward
from graphtide.nodes.models.idgnn.projection import project_rows

NODE_COUNT, WIDTH = 5, 6
edge_lists = st.lists(
    st.tuples(st.integers(0, NODE_COUNT - 1), st.integers(0, NODE_COUNT - 1), st.floats(1e-3, 1e6), st.integers(0, 2)),
    max_size=25,
)
normalizations = st.sampled_from(["mean", "symmetric"])


def build_graphs(edges, normalization="mean", nodes=NODE_COUNT, snapshots=3):
    src, dst, weight, snapshot = np.array(edges).reshape(-1, 4).T
    data = gt.Snapshots.from_arrays(
        np.zeros((snapshots, nodes, 0)), src.astype(int), dst.astype(int), weight, snapshot.astype(int)
    )
    return gt.Graphs.of(data.edges, nodes, normalization)


def to_dense(csr, nodes=NODE_COUNT):
    matrix = torch.zeros(len(csr.indptr) - 1, nodes, dtype=torch.float64)
    matrix[torch.repeat_interleave(csr.indptr.diff()), csr.indices] = csr.data.double()
    return matrix.view(-1, nodes, nodes)


def build_problem(window=3, graphs=None, windows=2, **options):
    """A strongly coupled network in float64, and its inputs."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    if graphs is None:
        graphs = build_graphs(
            np.column_stack((*rng.integers(NODE_COUNT, size=(2, 20)), 1 + rng.random(20), rng.integers(3, size=20)))
        )
    network = gt.IDGNN(2, window, WIDTH, static=1, **{"tolerance": 1e-13, "max_sweeps": 5000} | options).double()
    network.layer_weights.data += 0.15 * torch.randn_like(network.layer_weights)
    network.project()
    graph_count = (len(graphs.matrices.indptr) - 1) // graphs.node_count
    adjacency = graphs.windows((torch.arange(windows)[:, None] + torch.arange(window)) % graph_count)
    features, static = (
        torch.randn(windows, window, graphs.node_count, 2).double(),
        torch.randn(windows, graphs.node_count, 1).double(),
    )
    return network, (features, adjacency, static)


def solve_unrolled(network, features, adjacency, static, iterations):
    """The paper's equations, unrolled with dense matrices."""
    matrices, states = to_dense(adjacency.graphs.matrices), torch.zeros(len(features), NODE_COUNT, WIDTH).double()
    for _ in range(iterations):
        for t, weight in enumerate(network.layer_weights):
            injection = features[:, t] @ network.input_weight + static @ network.static_weight.T + network.bias
            states = network.activation(matrices[adjacency.graph_indices[:, t]] @ states @ weight.T + injection)
    return states


def compute_gradients(network, embedding):
    return torch.autograd.grad(embedding.sin().sum(), dict(network.named_parameters()))


@given(edge_lists, normalizations)
def test_normalized_adjacency_has_operator_norm_at_most_one(edges, normalization):
    graphs = build_graphs(edges, normalization)
    assert (
        torch.linalg.matrix_norm(to_dense(graphs.matrices), np.inf if normalization == "mean" else 2) <= 1 + 1e-6
    ).all()
    assert torch.equal(to_dense(graphs.transposes), to_dense(graphs.matrices).mT)


def test_adjacency_aggregates_sources_and_is_scale_invariant():
    for weight_unit in (1, 1000):
        matrix = to_dense(build_graphs([(0, 2, 1 * weight_unit, 0), (1, 2, 3 * weight_unit, 0)]).matrices)[0]
        assert matrix[2].tolist() == pytest.approx([1 / 6, 3 / 6, 2 / 6, 0, 0])
        assert matrix[0].tolist() == [1, 0, 0, 0, 0]


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=8))
def test_projection_is_the_nearest_point_of_the_l1_ball(values):
    row = torch.tensor(values, dtype=torch.float64)
    projected = project_rows(row, 0.95)
    assert projected.abs().sum() <= 0.95 + 1e-12
    # The optimality condition of a projection onto a convex set, checked at every vertex of the L1 ball.
    vertices = 0.95 * torch.cat((torch.eye(len(row)), -torch.eye(len(row)))).double()
    assert ((vertices - projected) @ (row - projected) <= 1e-9).all()


@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.parametrize("solver", ["fused", "relu", "tanh", "sigmoid"])
def test_solution_and_gradient_match_the_unrolled_equations(window, solver):
    network, inputs = build_problem(window, activation=solver.replace("fused", "relu"))
    inputs[0].requires_grad_(solver != "fused")  # selects the torch solver instead of the kernel
    solution, expected = network(*inputs), solve_unrolled(network, *inputs, iterations=600 // window)
    torch.testing.assert_close(solution.embedding, expected)
    torch.testing.assert_close(compute_gradients(network, solution.embedding), compute_gradients(network, expected))
    assert solution.residual <= 1e-13
    assert solution.iterations > 2


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_adjoint_gradient_matches_finite_differences(activation):
    network, inputs = build_problem(activation=activation)
    names, weights = zip(*network.named_parameters(), strict=True)

    def compute_embedding(*values):
        return torch.func.functional_call(network, dict(zip(names, values, strict=True)), inputs).embedding

    assert torch.autograd.gradcheck(compute_embedding, weights, atol=1e-6, rtol=1e-5, fast_mode=True)


def test_non_implicit_model_runs_one_iteration():
    network, inputs = build_problem(implicit=False)
    torch.testing.assert_close(network(*inputs).embedding, solve_unrolled(network, *inputs, iterations=1))


def test_warm_start_reduces_iterations():
    network, inputs = build_problem(tolerance=1e-8)
    cold = network(*inputs)
    warm = network(*inputs, start=cold.embedding)
    assert warm.iterations == 1 < cold.iterations
    torch.testing.assert_close(warm.embedding, cold.embedding)


def test_static_features_broadcast_over_windows():
    network, (features, adjacency, static) = build_problem()
    shared, repeated = (network(features, adjacency, value).embedding for value in (static[:1], static[[0, 0]]))
    torch.testing.assert_close(shared, repeated)


def test_embedding_depends_on_the_first_snapshot():
    network, (features, *rest) = build_problem()
    changed = features.clone()
    changed[:, 0] += 1
    assert not torch.allclose(network(changed, *rest).embedding, network(features, *rest).embedding)


@pytest.mark.parametrize("normalization", ["mean", "symmetric"])
@pytest.mark.parametrize("weight_scale", [1, 1e9])
def test_solver_converges_on_weighted_stars_at_the_norm_bound(normalization, weight_scale):
    stars = [
        (*endpoints, weight_scale * leaf, t)
        for leaf in range(1, 10)
        for t, endpoints in enumerate([(0, leaf), (leaf, 0)])
    ]
    for window in (2, 3):
        network, inputs = build_problem(window, build_graphs(stars, normalization, nodes=10), windows=1, tolerance=1e-9)
        network.layer_weights.data = torch.full_like(network.layer_weights, 10)
        network.project()
        assert torch.linalg.matrix_norm(network.layer_weights, np.inf).max().item() == pytest.approx(0.95)
        assert network(*inputs).iterations < np.log(1e-10) / np.log(0.95**window)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_non_convergence_raises(activation):
    network, inputs = build_problem(activation=activation, max_sweeps=2)
    with pytest.raises(gt.ConvergenceError, match="residual"):
        network(*inputs)
    network, (features, *rest) = build_problem(activation=activation)
    with pytest.raises(gt.ConvergenceError):
        network(features * torch.nan, *rest)


def test_invalid_arguments_raise():
    with pytest.raises(gt.InputError, match="kappa"):
        gt.IDGNN(1, 2, kappa=1.0)
    network, (features, adjacency, _) = build_problem()
    with pytest.raises(gt.InputError, match="shape"):
        network(features[:, :, 1:], adjacency)
    with pytest.raises(gt.InputError, match="snapshot"):
        adjacency.graphs.windows(torch.tensor([[1, 2, 3]]))


def run_bilevel(network, inputs, steps):
    """Algorithm 1 at frozen weights, from random z and v. Yields the state after each step."""
    features, adjacency, static = inputs
    state = BilevelState(*torch.randn(2, len(features), adjacency.graphs.node_count, WIDTH).double())
    for _ in range(steps):
        network.zero_grad()
        injection = network.build_injection(features, static).to_dense()
        _, state = bilevel_backward(network, injection, adjacency, lambda z: z.sin().sum(), state)
        yield state


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_bilevel_estimate_converges_to_the_exact_gradient(activation):
    network, inputs = build_problem(activation=activation)
    exact = torch.cat(
        [gradient.flatten() for gradient in compute_gradients(network, network(*inputs).embedding).values()]
    )
    errors = [
        (torch.cat([weight.grad.flatten() for weight in network.parameters()]) - exact).norm() / exact.norm()
        for _ in run_bilevel(network, inputs, 150)
    ]
    assert errors[0] > 0.1
    assert errors[-1] < 1e-6


def test_bilevel_v_stays_bounded_where_a_fixed_step_size_diverges():
    network, inputs = build_problem(window=7)
    network.layer_weights.data.zero_()[:, :, 0] = 0.95
    network.bias.data += 5
    norms = [float(state.v.norm()) for state in run_bilevel(network, inputs, 200)]
    assert max(norms) < 100
    assert norms[-1] == pytest.approx(norms[-20], rel=0.1)
