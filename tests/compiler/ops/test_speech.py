"""The Signal operators have the bits of TFLite Micro, also on loud and overflowing values."""

import importlib.util
import math

import numpy as np
import pytest

from edgebuild.compiler.frontends.tflite.builder import TFLiteBuilder
from edgebuild.compiler.load import load_model
from edgebuild.compiler.reference import runs
from edgebuild.compiler.reference.runtimes import reference_runtime
from edgebuild.compiler.reference.tflite_sessions import open_micro
from edgebuild.errors import InputError
from tests.support.given import Given
from tests.support.toolchain import Subject

TYPE_CODES = {"float32": 0, "int32": 2, "int16": 7}
RUNS = 60


class Signals(TFLiteBuilder):
    """A model whose operators each have inputs and outputs of their own."""

    def __init__(self, seed=0):
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.inputs, self.outputs, self.given = [], [], []

    def input(self, shape, dtype="int16", values=None):
        self.inputs.append(self.tensor(f"x{len(self.inputs)}", shape, dtype))
        self.given.append(self.noise(shape, dtype) if values is None else np.asarray(values, dtype))
        return self.inputs[-1]

    def noise(self, shape, dtype):
        """Returns runs of any loudness. The first is silent, and the next two are at the limits."""
        if dtype == "float32":
            return self.random.normal(size=(RUNS, *shape)).astype(dtype)
        limits = np.iinfo(dtype)
        values = self.random.integers(limits.min, limits.max, (RUNS, *shape), dtype, endpoint=True)
        values >>= self.random.integers(0, limits.bits, (RUNS, *[1] * len(shape)), dtype)
        values[0], values[1] = 0, self.random.choice(np.array([limits.min, limits.max], dtype), shape)
        values[2] = self.random.choice(np.array([limits.min, 0, 1, 2, 3, 100], dtype), shape)
        return values

    def table(self, values):
        return self.constant("table", np.asarray(values, np.int16))

    def signal(self, kind, inputs, *results, **options):
        outputs = [self.tensor(f"y{len(self.outputs) + at}", *result) for at, result in enumerate(results)]
        self.outputs += outputs
        self.custom(f"Signal{kind}", inputs, *outputs, **options)

    def load(self, folder):
        (folder / "model.tflite").write_bytes(self.serialize(self.inputs, self.outputs))
        return load_model(folder / "model.tflite")

    def beside_micro(self, folder):
        if not importlib.util.find_spec("tflite_micro"):
            pytest.skip("tflite-micro is not installed")
        graph = self.load(folder)
        expected = runs.stacked(list(map(open_micro(graph), runs.rows_of(self.given))))
        return Given(folder, graph, self.given, expected)


def add_transforms(m, length, dtype):
    options, given = {"T": TYPE_CODES[dtype], "fft_length": length}, length - length // 5
    m.signal("Rfft", [m.input((2, given), dtype)], ((2, length + 2), dtype), **options)
    m.signal("Irfft", [m.input((2, length + 2), dtype)], ((2, length), dtype), **options)


def add_features(m):
    random, count = m.random, 24
    weights = m.table(random.integers(-5000, 5000, 9))
    m.signal("Window", [m.input((2, 9)), weights], ((2, 9), "int16"), shift=int(random.integers(14)))
    m.signal("FftAutoScale", [m.input((count,))], ((count,), "int16"), ((), "int32"))
    m.signal("Energy", [m.input((count,))], ((count // 2,), "uint32"), start_index=2, end_index=11)
    widths = random.integers(0, 6, 8)
    places = [random.integers(0, count - 5, 8), np.cumsum(widths) - widths, widths]
    tables = [*random.integers(random.choice([-100, 0]), 4096, (2, 41)), *places]
    m.signal(
        "FilterBank", [m.input((count,), "uint32"), *map(m.table, tables)], ((7,), "uint64"), num_channels=7
    )
    shift = m.input((), "int32", random.integers(0, 4, RUNS) ** 2)
    squares = m.input((count,), "uint64")
    m.given[-1][3:10, :4] = [2**32 - 1, 2**32, 6, 7]
    m.signal("FilterBankSquareRoot", [squares, shift], ((count,), "uint32"))
    levels = ((count,), "uint32")
    for clamping in (False, True):
        own, other = random.integers(0, 2**14, 2).tolist()
        m.signal(
            "FilterBankSpectralSubtraction",
            [m.input(*levels)],
            levels,
            levels,
            smoothing=own,
            one_minus_smoothing=2**14 - own,
            alternate_smoothing=other,
            alternate_one_minus_smoothing=2**14 - other,
            clamping=clamping,
            min_signal_remaining=819,
            num_channels=count,
            smoothing_bits=int(random.integers(11)),
            spectral_subtraction_bits=14,
        )
    gains = m.table(random.integers(-2000, 30000, 125))
    m.signal(
        "PCAN", [m.input(*levels), m.input(*levels), gains], levels, snr_shift=int(random.integers(4, 20))
    )
    for scale, shift in ((64, 3), (1600, 0)):
        x = m.input((200,), "uint32")
        m.signal("FilterBankLog", [x], ((200,), "int16"), output_scale=scale, input_correction_bits=shift)


def add_streams(m, count):
    def below(limit):
        return int(m.random.integers(limit))

    flag = ((), "bool")
    for number in range(count):
        step, frames, more = 1 + below(4), 1 + below(3), below(12) * bool(number)
        size, is_prefilled = step + more, bool(number % 2)
        m.signal("Delay", [m.input((2, 5))], ((2, 5), "int16"), delay_length=more)
        x, y = m.input((2, frames * step)), ((2, frames, size), "int16")
        m.signal("Framer", [x], y, flag, frame_size=size, frame_step=step, prefill=is_prefilled)
        dtype = "int16" if is_prefilled else "float32"
        x, y = m.input((2, frames, size), dtype), ((2, frames * step), dtype)
        m.signal("OverlapAdd", [x], y, T=TYPE_CODES[dtype], frame_step=step)
        left, right = below(1 + number), below(1 + number)
        m.signal(
            "Stacker",
            [m.input((3,))],
            ((3 * (left + right + 1),), "int16"),
            flag,
            num_channels=3,
            stacker_left_context=left,
            stacker_right_context=right,
            stacker_step=1 + below(left + right + 1),
        )


@pytest.mark.long
def test_transforms_have_the_bits_of_tflite_micro(tmp_path):
    m = Signals()
    for length, dtype in [(512, "int16"), (60, "int16"), (240, "int32"), (36, "float32")]:
        add_transforms(m, length, dtype)
    m.beside_micro(tmp_path).in_numpy_and_c()


@pytest.mark.long
def test_features_have_the_bits_of_tflite_micro(tmp_path):
    m = Signals()
    add_features(m)
    add_transforms(m, 64, "int16")
    subject = m.beside_micro(tmp_path)
    subject.in_numpy_and_c()
    subject.on_board("qemu-m4")


def test_streams_follow_tflite_micro_from_run_to_run(tmp_path):
    m = Signals()
    add_streams(m, 5)
    m.beside_micro(tmp_path).in_numpy_and_c()


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_transforms_of_all_short_lengths_have_the_bits_of_tflite_micro(tmp_path, dtype):
    m = Signals()
    for length in [*range(4, 130, 2), 400, 480, 1000, 2048]:
        if math.gcd(length, 30**12) == length:
            add_transforms(m, length, dtype)
    m.beside_micro(tmp_path).in_numpy_and_c()


@pytest.mark.long
@pytest.mark.parametrize("seed", range(1, 6))
def test_other_settings_have_the_bits_of_tflite_micro(tmp_path, seed):
    m = Signals(seed)
    add_features(m)
    add_streams(m, 8)
    m.beside_micro(tmp_path).in_numpy_and_c()


def test_a_front_end_with_state_before_an_int8_layer_verifies(tmp_path):
    pytest.importorskip("tflite_micro")
    m = Signals()
    x = m.input((4,))
    m.signal("Framer", [x], ((1, 10), "int16"), ((), "bool"), frame_size=10, frame_step=4, prefill=False)
    real = m.operator("CAST", m.outputs[:1], m.tensor("real", (1, 10)))
    features = m.operator("QUANTIZE", [real], m.tensor("features", (1, 10), "int8", 256.0))
    weights = m.constant("weights", m.random.integers(-127, 128, (3, 10), np.int8), 0.003)
    y = m.operator("FULLY_CONNECTED", [features, weights], m.tensor("scores", (1, 3), "int8", 256.0))
    subject = Subject(tmp_path, m.serialize([x], [y]), count=12)
    assert subject.sanitized()["reference"] == "TFLite Micro"


def test_without_tflite_micro_nothing_is_called_verified(tmp_path, monkeypatch):
    m = Signals()
    add_transforms(m, 8, "int16")
    graph, find = m.load(tmp_path), importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "tflite_micro" and find(name))
    with pytest.raises(InputError, match=r"only TFLite Micro has .*SignalRfft.*pip install tflite-micro"):
        reference_runtime("model.tflite", graph)


@pytest.mark.parametrize(
    ("kind", "shape", "options", "message"),
    [
        ("Rfft", (28,), {"fft_length": 28}, "no prime factor above 5"),
        ("Rfft", (28,), {"fft_length": 16}, "'fft_length' is 16, and not from 28"),
        ("Irfft", (28,), {"fft_length": 16}, "no spectrum of 16 samples"),
        ("Delay", (4,), {}, "'delay_length' is not a number"),
        ("Delay", (1000, 4), {"delay_length": 2**27}, "more than 268,435,456 elements"),
        ("Energy", (8,), {"start_index": 0, "end_index": 5}, "does not fit its spectrum"),
        ("Framer", (7,), {"frame_size": 4, "frame_step": 2}, "no multiple of its step"),
        ("FilterBankLog", (4,), {}, "its input must be uint32"),
    ],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, kind, shape, options, message):
    m = Signals()
    m.signal(kind, [m.input(shape)], (shape, "int16"), **options)
    with pytest.raises(InputError, match=message):
        m.load(tmp_path)
