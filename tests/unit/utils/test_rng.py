"""Seeding of the global generators, with mock generators for the GPUs."""

import random

import numpy as np
import pytest
import torch

import dgap_bench as db
from dgap_bench.utils import rng

DRAW_FUNCTIONS = {
    "torch": lambda count: torch.rand(count).tolist(),
    "numpy": lambda count: np.random.random(count).tolist(),
    "python": lambda count: [random.random() for _ in range(count)],
}


@pytest.fixture(params=DRAW_FUNCTIONS)
def draw_uniform(request):
    return DRAW_FUNCTIONS[request.param]


def test_seeds_match_pinned_values():
    """Stored scores depend on these values, which commit 979e45a computed."""
    with db.seeded(0, "utterance", "score"):
        assert torch.initial_seed() == 183489551093556214
        with db.side_stream():
            assert torch.initial_seed() == 401871370304627988
        assert db.next_seed() == 4605432508940309010
        assert (np.random.random(), random.random()) == (0.7496609938221264, 0.5221088291164183)


def test_seeded_ignores_previous_state(draw_uniform):
    with db.seeded(0, "score"):
        expected = draw_uniform(4)
    draw_uniform(1)
    with db.seeded(0, "score"):
        assert draw_uniform(4) == expected


def test_streams_are_uncorrelated(draw_uniform):
    streams = []
    for parts in [(0,), (1,), ("0",), (0, 1), (1, 0), (0, "ab"), (0, "a", "b"), (0, "attack"), (0, "score")]:
        with db.seeded(*parts):
            with db.side_stream():
                with db.side_stream():
                    streams.append(draw_uniform(2500))
                streams.append(draw_uniform(2500))
            streams.append(draw_uniform(2500))
    correlations = np.corrcoef(streams) - np.eye(len(streams))
    assert np.abs(correlations).max() < 0.1  # five standard deviations


@pytest.mark.parametrize("make_context", [lambda: db.seeded(1), db.side_stream], ids=["seeded", "side_stream"])
def test_nested_stream_restores_outer_state_even_on_error(draw_uniform, make_context):
    with db.seeded(0):
        expected = draw_uniform(3) + draw_uniform(3)
    with db.seeded(0):
        with make_context():
            draw_uniform(5)
        actual = draw_uniform(3)
        with pytest.raises(KeyError), make_context():
            raise KeyError(draw_uniform(5))
        assert actual + draw_uniform(3) == expected


def test_side_stream_depends_only_on_main_stream_position(draw_uniform):
    def draw_from_side_stream():
        with db.side_stream():
            return draw_uniform(4)

    first = draw_from_side_stream()
    assert draw_from_side_stream() == first
    db.next_seed()
    assert draw_from_side_stream() != first


def test_random_state_changes_only_on_draw(draw_uniform):
    state = rng.get_random_state()
    assert rng.get_random_state() == state
    draw_uniform(1)
    assert rng.get_random_state() != state


class MockGenerator:
    """A counter-based generator with the interface of CUDA's."""

    state = (0, 0)

    def manual_seed(self, seed):
        self.state = (seed, 0)

    def get_offset(self):
        return self.state[1]

    def get_state(self):
        return torch.tensor(self.state)

    def set_state(self, state):
        self.state = tuple(state.tolist())

    def draw_noise(self, like):
        self.state = (self.state[0], self.state[1] + 4)
        return torch.randn(like.shape, generator=torch.Generator().manual_seed(sum(self.state)))


@pytest.fixture
def generators(monkeypatch):
    generators = (MockGenerator(), MockGenerator())
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    return generators


def test_seeded_seeds_and_restores_every_gpu(generators):
    with db.seeded(0):
        assert [generator.state for generator in generators] == [(torch.initial_seed(), 0)] * 2
    assert [generator.state for generator in generators] == [(0, 0)] * 2


def test_seeded_queues_seed_for_uninitialized_cuda(monkeypatch):
    queued_seeds = []
    monkeypatch.setattr(rng, "_has_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", queued_seeds.append)
    with db.seeded(0):
        assert queued_seeds == [torch.initial_seed()]
    assert queued_seeds[1:] == [torch.initial_seed()]


def test_side_stream_on_cpu_ignores_idle_gpus(generators):
    with db.seeded(0):
        seed = db.next_seed()
    with db.seeded(seed):
        expected = torch.randn(4)
    with db.seeded(0), db.side_stream():
        assert torch.equal(torch.randn(4), expected)


@pytest.mark.parametrize("index", [0, 1])
def test_dgap_plus_draws_fresh_gpu_noise_that_tuning_predicts(monkeypatch, generators, detector, speech, index):
    draws = []

    def draw_noise(like):
        draws.append(generators[index].draw_noise(like))
        return draws[-1]

    monkeypatch.setattr("dgap_bench.diffusion.sampling.purify.__defaults__", (draw_noise,))
    defended = db.defend(detector, db.load_defense("dgap-plus", eta=1.0))
    with db.seeded(0):
        for _ in range(3):
            defended(speech[:1])
    assert len({float(noise.sum()) for noise in draws}) == 6
    with db.seeded(0), db.side_stream():
        assert torch.equal(generators[index].draw_noise(draws[0]), draws[0])
    with db.seeded(0):
        assert torch.equal(generators[index].draw_noise(draws[1]), draws[1])
