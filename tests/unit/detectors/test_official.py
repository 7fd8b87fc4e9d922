"""Finding and loading checkpoints of the published networks."""

import os

import pytest
import torch

from dgap_bench.detectors.base import Checkpoint
from dgap_bench.detectors.models.aasist import Aasist, build_aasist_l
from dgap_bench.detectors.models.tssdnet import TSSDNet
from dgap_bench.detectors.official import find_checkpoint, load_official
from dgap_bench.utils.errors import UserError
from helpers.detectors import randomize_batch_norms


def test_missing_checkpoint_error_names_file_and_url(tmp_path):
    with pytest.raises(UserError, match=r"Inc-TSSDNet\.pth: .* https://\S+4\.04%25\.pth$"):
        find_checkpoint("inc-tssdnet", tmp_path)
    with pytest.raises(UserError, match=r"mine\.pth: "):
        find_checkpoint("aasist", tmp_path / "mine.pth")
    with pytest.raises(UserError, match=r"'assist'.*aasist, aasist-l"):
        find_checkpoint("assist", tmp_path)


@pytest.mark.parametrize(
    "wrap_state",
    [dict, lambda state: {"model_state_dict": state}, lambda state: {f"module.{key}": state[key] for key in state}],
)
def test_custom_checkpoint_loads_without_advancing_rng(tmp_path, wrap_state):
    network = randomize_batch_norms(TSSDNet("inc"))
    torch.save(wrap_state(network.state_dict()), tmp_path / "mine.pt")
    x = torch.randn(1, 96_000)
    rng_state = torch.get_rng_state()
    detector = load_official("inc-tssdnet", tmp_path / "mine.pt")
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert detector.checkpoint == Checkpoint.from_file(tmp_path / "mine.pt")
    torch.testing.assert_close(detector(x), network(x).flip(1))


class MkdirPayload:
    """Creates the directory `path` if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_invalid_checkpoint_raises_single_line_error_and_runs_no_code(tmp_path):
    path = tmp_path / "AASIST.pth"

    def get_error_message():
        with pytest.raises(UserError, match=r"AASIST\.pth") as error:
            load_official("aasist", tmp_path)
        assert "\n" not in str(error.value)
        return str(error.value)

    for content, expected_cause in [
        (MkdirPayload(tmp_path / "executed"), "mkdir"),
        ([1, 2], "no state dict"),
        ({"pos_S": torch.tensor(torch.nan)}, "pos_S contains NaN"),
        (TSSDNet("inc").state_dict(), "missing key pos_S"),
        (Aasist().state_dict() | {"head.weight": torch.ones(3)}, "unexpected key head.weight"),
        (build_aasist_l().state_dict(), "(1, 23, 24)"),
    ]:
        torch.save(content, path)
        assert expected_cause in get_error_message()
    for corrupt_bytes in (path.read_bytes()[:5_000], b"<html>404</html>", b""):
        path.write_bytes(corrupt_bytes)
        assert "damaged" in get_error_message()
    assert not (tmp_path / "executed").exists()
