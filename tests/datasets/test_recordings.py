"""Sound, windows over recordings and logs, and the built-in transforms."""

import cmath
import math

import numpy as np
import pytest
import soundfile

from edgebuild.compiler.ir.graph import Tensor
from edgebuild.compiler.ir.types import Quantization
from edgebuild.datasets import open_dataset, read_data
from edgebuild.datasets.reading import read_targets
from edgebuild.errors import InputError

SOUND = np.random.default_rng(0).integers(-20000, 20000, 1600).astype(np.int16)
REAL = SOUND / 2**15


def read(path, shape, dtype="float32", quantization=None, **options):
    tensor = Tensor("x", shape, dtype, quantization)
    dataset = open_dataset({"path": str(path), **options}, [tensor])
    return read_data(dataset, [tensor])[0], dataset


def write(path, values=SOUND, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, values, rate, **options)
    return path


@pytest.mark.parametrize(
    ("name", "subtype"), [("a.wav", "PCM_16"), ("a.WAV", "PCM_24"), ("a.wav", "FLOAT"), ("a.flac", "PCM_16")]
)
def test_pcm_is_scaled_for_floats_and_kept_for_int16(tmp_path, name, subtype):
    write(tmp_path / name, REAL, subtype=subtype)
    np.testing.assert_allclose(read(tmp_path, (1, 1600))[0][0, 0], REAL, atol=2**-15)
    np.testing.assert_allclose(read(tmp_path / name, (1, 1600, 1), "int16")[0].reshape(-1), SOUND, atol=1)
    scale = Quantization(np.array([1 / 128], np.float32), np.zeros(1, np.int64))
    np.testing.assert_allclose(read(tmp_path, (1, 1600), "int8", scale)[0][0, 0], REAL * 128, atol=0.51)


def test_another_rate_or_channel_count_needs_a_setting(tmp_path):
    write(tmp_path / "a.wav")
    write(tmp_path / "b.wav", np.sin(np.arange(800) / 10) / 2, 8000)
    with pytest.raises(InputError, match=r"b.wav: has 8,000 Hz, and .*a.wav has 16,000"):
        read(tmp_path, (1, 1600))
    with pytest.raises(InputError, match="but `rate` is 16,000; add `resample: true`"):
        read(tmp_path, (1, 1600), rate=16000)
    converted = read(tmp_path, (1, 1600), rate=16000, resample=True)[0][1, 0]
    np.testing.assert_allclose(converted[50:-50], np.sin(np.arange(1600) / 20)[50:-50] / 2, atol=2e-3)

    stereo = write(tmp_path / "c.flac", np.stack([SOUND, 0 * SOUND], 1))
    with pytest.raises(InputError, match=r"has 2 channels, .* `mono: true`"):
        read(stereo, (1, 1600))
    np.testing.assert_allclose(read(stereo, (1, 1600), mono=True)[0][0, 0], REAL / 2)
    np.testing.assert_allclose(read(stereo, (1, 2, 1600))[0][0, 0], [REAL, 0 * REAL])


def test_short_long_and_damaged_sounds(tmp_path):
    path = write(tmp_path / "a.wav")
    with pytest.raises(InputError, match=r"gives 1,?600 moments, .* takes 2,000; .*`pad: true`"):
        read(path, (1, 2000))
    np.testing.assert_allclose(read(path, (1, 2000), pad=True)[0][0, 0], np.pad(REAL, (0, 400)))
    windows, dataset = read(path, (1, 500))
    assert len(windows) == 3 and "`stride: 500`" in dataset.warnings[0]
    windows, dataset = read(path, (1, 500), stride=[0.025, "s"])
    np.testing.assert_allclose(windows[:, 0], [REAL[start : start + 500] for start in (0, 400, 800)])
    assert not dataset.warnings
    path.write_bytes(b"RIFF and nothing more")
    with pytest.raises(InputError, match="not a WAV or FLAC file"):
        read(path, (1, 500))


@pytest.mark.parametrize("shape", [(1, 4, 3), (1, 12), (4, 1, 3), (1, 3, 4)])
def test_windows_over_a_log_have_the_label_of_their_last_row(tmp_path, shape):
    values = np.arange(30).reshape(10, 3) / 2
    rows = "".join(f"{at};{';'.join(map(str, row))};{at // 5}\r\n" for at, row in enumerate(values))
    (tmp_path / "log.csv").write_text(f"Run 7\ntime;ax;ay;az;label\r\n{rows}")
    windows, dataset = read(tmp_path / "log.csv", shape, stride=[3, ""], columns=["ax", "ay", "az"])
    expected = np.array([values[start : start + 4] for start in (0, 3, 6)])
    expected = expected.transpose(0, 2, 1) if shape == (1, 3, 4) else expected
    np.testing.assert_array_equal(windows, expected.reshape(3, *shape))
    assert dataset.labels().tolist() == [0, 1, 1]


def test_mlperf_tinys_windows_hold_floats_for_any_model(tmp_path):
    values = np.arange(20, dtype=np.float32)
    values.tofile(tmp_path / "a.bin")
    values[:8].tofile(tmp_path / "b.bin")
    (tmp_path / "y_labels.csv").write_text("a.bin,2,1,32,16\nb.bin,2,0,32,16\n")
    scale = Quantization(np.array([0.5], np.float32), np.zeros(1, np.int64))
    windows, dataset = read(tmp_path, (1, 8), "int8", scale)
    assert windows[:, 0, 0].tolist() == [0, 8, 16, 24, 0]
    assert (dataset.labels().tolist(), dataset.files) == ([1, 1, 1, 1, 0], [0, 0, 0, 0, 1])
    with pytest.raises(InputError, match="its windows 32 every 16, but input 'x' takes 9 values"):
        read(tmp_path, (1, 9))


def test_targets_are_read_like_the_samples(tmp_path):
    write(tmp_path / "noisy/a.wav")
    write(tmp_path / "clean/a.flac", SOUND // 2)
    windows, dataset = read(tmp_path / "noisy", (1, 400), stride=[300, ""], targets=str(tmp_path / "clean"))
    output = Tensor("y", (1, 400))
    np.testing.assert_allclose(read_targets(dataset, output, len(windows)), windows / 2, atol=1e-4)
    write(tmp_path / "clean/b.flac")
    with pytest.raises(InputError, match="as 'b' shows"):
        read_targets(dataset, output, len(windows))


def by_definition(frame, size, bands, low, high, rate):
    """Returns TensorFlow's logarithms of one frame's bands, and its coefficients, by plain sums."""

    def mel(hertz):
        return 1127 * math.log(1 + hertz / 700)

    windowed = [x * math.sin(math.pi * at / len(frame)) ** 2 for at, x in enumerate(frame)]
    sizes = [
        abs(sum(x * cmath.exp(-2j * math.pi * k * n / size) for n, x in enumerate(windowed)))
        for k in range(size // 2 + 1)
    ]
    width = (mel(high) - mel(low)) / (bands + 1)
    logarithms = []
    for band in range(1, bands + 1):
        weights = [
            max(0, 1 - abs(mel(k * rate / size) - mel(low) - band * width) / width) for k in range(len(sizes))
        ]
        logarithms.append(math.log(np.dot(weights, sizes) + 1e-6))
    cosines = [
        sum(x * math.cos(math.pi * k * (n + 0.5) / bands) for n, x in enumerate(logarithms))
        for k in range(bands)
    ]
    return logarithms, np.array(cosines) * math.sqrt(2 / bands)


def test_the_transforms_by_their_definition(tmp_path):
    path = write(tmp_path / "a.wav")
    logarithms, coefficients = by_definition(REAL[640:1120], 512, 40, 20, 4000, 16000)
    np.testing.assert_allclose(
        read(path, (1, 4, 40), transform={"name": "log_mel"})[0][0, 0, 2], logarithms, atol=1e-4
    )
    features = read(path, (1, 4, 10, 1), transform={"name": "mfcc"})[0]
    np.testing.assert_allclose(features[0, 0, 2, :, 0], coefficients[:10], atol=1e-4)
    turned = read(path, (1, 10, 4), transform={"name": "mfcc"}, time="last")[0]
    np.testing.assert_array_equal(turned[0, 0].T, features[0, 0, ..., 0])
    with pytest.raises(InputError, match="from which 400 `coefficients` cannot come"):
        read(path, (1, 400), transform={"name": "mfcc"})


@pytest.mark.long
@pytest.mark.parametrize(("frame", "size"), [(400, 512), (1024, 1024), (255, 255)])
def test_the_transforms_equal_librosas(tmp_path, frame, size):
    librosa = pytest.importorskip("librosa")
    theirs = {"y": REAL, "sr": 16000, "n_fft": size, "win_length": frame, "hop_length": 160, "n_mels": 32}
    ours = {"style": "librosa", "frame": [frame, ""], "fft": size, "hop": [160, ""], "bands": 32}
    for name, expected in (
        ("log_mel", librosa.power_to_db(librosa.feature.melspectrogram(**theirs), top_db=None)),
        ("mfcc", librosa.feature.mfcc(n_mfcc=13, **theirs)),
    ):
        found = read(write(tmp_path / "a.wav"), (1, *expected.T.shape), transform={"name": name, **ours})[0]
        np.testing.assert_allclose(found[0, 0], expected.T, atol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("frame", [480, 401])
def test_the_transforms_equal_tensorflows(tmp_path, frame):
    signal = pytest.importorskip("tensorflow").signal
    sizes = np.abs(signal.stft(REAL.astype(np.float32), frame, 320))
    logarithms = np.log(sizes @ signal.linear_to_mel_weight_matrix(40, 257, 16000, 20, 4000).numpy() + 1e-6)
    for name, expected in (
        ("log_mel", logarithms),
        ("mfcc", signal.mfccs_from_log_mel_spectrograms(logarithms)[:, :10]),
    ):
        found = read(
            write(tmp_path / "a.wav"), (1, *expected.shape), transform={"name": name, "frame": [frame, ""]}
        )[0]
        np.testing.assert_allclose(found[0, 0], expected, atol=1e-3)
