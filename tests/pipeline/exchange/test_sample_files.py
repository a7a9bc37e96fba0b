"""Files of samples, in the formats in which users save them."""

import pickle
import zipfile

import jax.numpy as jnp
import numpy as np
import pytest

from levyjax.pipeline.exchange.sample_files import flatten_samples, list_sample_files, read_sample_file

SAMPLES = np.arange(-60, 60).reshape(5, 4, 6) / 16  # Every float type represents these values.
SAMPLES[0, 0, 3], SAMPLES[1] = np.nan, np.inf


@pytest.fixture
def path(tmp_path):
    return tmp_path / "samples.npy"


def save_and_read(path, write_file, event_shape=(6,)):
    with path.open("wb") as stream:
        write_file(stream)
    return flatten_samples(read_sample_file(path), 5, event_shape)


@pytest.mark.parametrize(
    "write_file",
    [
        lambda file: np.save(file, SAMPLES.astype(">f8")[:, :, None]),
        lambda file: np.save(file, np.asfortranarray(SAMPLES.astype(np.longdouble))[..., None]),
        lambda file: np.save(file, SAMPLES.astype(np.float16)[:, None]),
        lambda file: np.save(file, SAMPLES.astype(jnp.bfloat16)),
        lambda file: np.save(file, list(SAMPLES)),
        lambda file: np.savez(file, SAMPLES),
        lambda file: np.savez_compressed(file, x=SAMPLES, seconds=[2]),
        lambda file: np.savez(file, samples=SAMPLES, y=np.ones(3), config={"steps": 3}),
    ],
)
def test_read_sample_file_gives_identical_bytes_for_equivalent_files(path, write_file):
    assert save_and_read(path, write_file).tobytes() == SAMPLES.tobytes()


def test_read_sample_file_returns_identifier_and_costs(tmp_path):
    np.savez(tmp_path / "mine.npz", samples=SAMPLES, cell=[b"abc"], denoiser_calls=7, seconds=[1.5])
    file = read_sample_file(tmp_path / "mine.npz")
    assert (file.export_identifier, file.costs) == ("abc", {"denoiser_calls": 7, "seconds": 1.5})


def test_flatten_samples_accepts_event_shape_and_point_estimates(path):
    for shape in [(5, 4, 2, 3), (5, 4, 1, 2, 3), (5, 4, 6)]:
        samples = save_and_read(path, lambda file, shape=shape: np.save(file, SAMPLES.reshape(shape)), (2, 3))
        np.testing.assert_array_equal(samples, SAMPLES)
    np.testing.assert_array_equal(save_and_read(path, lambda file: np.save(file, SAMPLES[:, 0])), SAMPLES[:, :1])


def write_torch_archive(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("samples/data.pkl", pickle.dumps([1.0]))


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda file: np.save(file, SAMPLES[:4]), r"shape \(5, draws, 6\).*\(4, 4, 6\)"),
        (lambda file: np.save(file, SAMPLES[:, :0]), r"shape \(5, draws, 6\).*\(5, 0, 6\)"),
        (lambda file: np.save(file, SAMPLES.reshape(-1, 6)), "ambiguous"),
        (lambda file: np.save(file, SAMPLES.transpose(1, 0, 2)), "axes are in another order"),
        (lambda file: np.save(file, np.ones((5, 4, 6), int)), "floating-point numbers, but have dtype int"),
        (lambda file: np.save(file, SAMPLES.astype(complex)), "floating-point numbers, but have dtype complex"),
        (lambda file: np.save(file, np.array([{}])), "pickles"),
        (lambda file: pickle.dump([1.0], file), "never opened"),
        (write_torch_archive, "never opened"),
        (lambda file: None, "not a complete"),
        (lambda file: (np.save(file, SAMPLES), file.truncate(300)), "not a complete"),
        (lambda file: [np.save(file, SAMPLES[:, draw]) for draw in range(4)], "data after its first array"),
        (lambda file: file.truncate(5 * 10**9), "holds 5.0 GB"),
        (lambda file: np.savez(file, samples=np.array([{}])), "samples in .* is a Python object"),
        (lambda file: np.savez(file, *SAMPLES), "named samples, but has arr_0, arr_1"),
        (lambda file: np.savez(file, samples=SAMPLES, cell=["matrix", "y_test"]), "cell in .* must be a copy"),
        (lambda file: np.savez(file, samples=SAMPLES, seconds=-1), "seconds in .* but got -1"),
    ],
)
def test_read_sample_file_names_the_cause_of_an_invalid_file(path, write_file, message):
    with pytest.raises((ValueError, TypeError), match=message):
        save_and_read(path, write_file)


def test_list_sample_files_expands_directories_and_removes_duplicates(tmp_path):
    for name in ("a.npy", "b.NPZ", "._a.npy", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "empty").mkdir()
    assert list_sample_files([tmp_path, tmp_path / "empty/../a.npy"]) == [tmp_path / "a.npy", tmp_path / "b.NPZ"]
    for name in ("empty", "absent.npy"):
        with pytest.raises(ValueError, match="neither a file nor a directory"):
            list_sample_files([tmp_path / name])
