"""WAV and FLAC files. Whisper's features are held to transformers' own in tests/test_real_files.py."""

import json
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from support import f32

PCM = np.random.default_rng(0).integers(-(2**15), 2**15, (400, 2)).astype(np.int16)
STEREO = f32(PCM / 2**15)
MONO = STEREO[:, 0]


def write(pcm=PCM[:, 0], path="a.wav", rate=16000):
    """The standard library writes it, which shares no code with the reader."""
    Path(path).parent.mkdir(exist_ok=True)
    with wave.open(path, "wb") as file:
        file.setparams((pcm.shape[1] if pcm.ndim == 2 else 1, pcm.itemsize, rate, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    return path


def tone(hertz, rate, seconds=0.25):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def configure(kind, **values):
    Path("preprocessor_config.json").write_text(json.dumps({"feature_extractor_type": kind, **values}))


@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        ("a.wav", "PCM_24"),
        ("a.WAV", "FLOAT"),
        ("a.wav", "DOUBLE"),
        ("a.flac", "PCM_16"),
        ("a.flac", "PCM_24"),
    ],
)
def test_each_encoding_gives_the_same_waveform(given, name, subtype):
    soundfile.write(name, MONO if subtype in ("FLOAT", "DOUBLE") else PCM[:, 0], 16000, subtype)
    assert_array_equal(given("float[t]", name), MONO, strict=True)


def test_integers_of_each_width(given):
    assert given("float[t]", write(np.uint8([0, 128, 192]))).tolist() == [-1, 0, 0.5]
    assert given("float[t]", write(np.int32([-(2**31), 2**30]))).tolist() == [-1, 0.5]
    assert_array_equal(given("int16[t]", write()), PCM[:, 0], strict=True)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("float[b,t]", STEREO.mean(1)[None]),
        ("float[b,1,t]", STEREO.mean(1)[None, None]),
        ("float[b,t,1]", STEREO.mean(1)[None, :, None]),
        ("float[3,t]", np.tile(STEREO.mean(1), (3, 1))),
        ("float[2,t]", STEREO.T),
        ("float[t,2]", STEREO),
        ("float[b,2,t]", STEREO.T[None]),
        ("float[1,100]", STEREO.mean(1)[None, :100]),
        ("float[1,500]", np.pad(STEREO.mean(1), (0, 100))[None]),
    ],
)
def test_the_layout_is_the_inputs(given, declared, expected):
    assert_array_equal(given(declared, write(PCM)), expected, strict=True)


@pytest.mark.parametrize("flags", [{"batch_size": 2}, {"dim": "b=2"}, {"input_shape": "x:2,400"}])
def test_a_batch_of_two_is_not_a_pair_of_channels(given, flags):
    assert_array_equal(given("float[b,t]", write(PCM), **flags), np.tile(STEREO.mean(1), (2, 1)))


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_resampling_keeps_a_tone_and_drops_what_would_alias(given, capsys, rate):
    sound = tone(440, rate) + (tone(11000, rate) if rate > 16000 else 0)
    soundfile.write("a.wav", sound, rate, "FLOAT")
    resampled = given("float[t]", "a.wav", sample_rate=16000)
    assert len(resampled) == 4000
    assert_allclose(resampled[200:-200], tone(440, 16000)[200:-200], atol=1e-4)
    assert f"resampled from {rate:,} Hz to 16,000 Hz" in capsys.readouterr().err


def test_the_configuration_of_wav2vec2(given):
    configure("Wav2Vec2FeatureExtractor", sampling_rate=16000)
    standard = (MONO - MONO.mean()) / MONO.std()
    assert_allclose(given("float[1,500]", write())[0], np.pad(standard, (0, 100)), atol=1e-5)
    assert given("float[1,t]", write(rate=8000)).shape == (1, 800)
    assert_array_equal(given("float[1,t]", "a.wav", preprocessor="none")[0], MONO)


def test_whispers_features_show_a_tone_where_it_is(given):
    configure("WhisperFeatureExtractor", chunk_length=1)
    soundfile.write("a.flac", tone(1000, 48000), 48000)
    (features,) = given("float[b,bands,frames]", "a.flac")
    assert features.shape == (80, 100)
    # 1 kHz is 15 of the 45.2 mels that 81 steps divide, and the first band peaks after one step.
    assert set(features[:, 2:23].argmax(axis=0)) == {round(15 / 45.245 * 81) - 1}
    assert_allclose(features[:, 30:], features.max() - 2, atol=1e-6)


def test_a_folder_of_recordings(items, cli, echo):
    write(PCM[:, 0], "clips/10.wav")
    write(PCM[:300, 1], "clips/9.wav")
    Path("clips/labels.csv").write_text("1\n2\n")
    assert [item.tolist() for item in items("float[b,t]", "clips")] == [
        [STEREO[:300, 1].tolist()],
        [MONO.tolist()],
    ]
    for declared, flags in (("float[b,t]", {"dim": "t=300"}), ("float[2,300]", {})):
        (batch,) = items(declared, "clips", batch_size=2, **flags)
        assert_array_equal(batch, STEREO[:300, ::-1].T)
    cli(echo("float[b,t]"), "--feed", "clips", "--batch_size", 2).refused("does not stack")


def test_a_recording_is_expected_as_it_is(meets):
    configure("Wav2Vec2FeatureExtractor", sampling_rate=8000)
    assert meets("float[1,t]", MONO[None], write())
    assert meets("int16[t]", PCM[:, 0], "a.wav")
    assert not meets("float[1,t]", -MONO[None], "a.wav")
    assert not meets("float[1,300]", MONO[None, :300], "a.wav")
    assert meets("float[1,2,t]", STEREO.T[None], write(PCM))
    assert meets("float[t,2]", STEREO, "a.wav")
    assert not meets("float[t,2]", STEREO[:, ::-1], "a.wav")
    assert not meets("float[1,t]", STEREO.mean(1)[None], "a.wav")


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_recording_is_expected_of_each_item(meets, batch_size):
    for number in range(2):
        write(PCM[:, number], f"clips/{number}.wav")
    assert meets("float[b,t]", STEREO.T, "clips", "feed", batch_size=batch_size)
    assert not meets("float[b,t]", STEREO.T[[0, 0]], "clips", "feed", batch_size=batch_size)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_damaged_recordings(cli, echo, name):
    soundfile.write(name, np.tile(PCM, (40, 1)), 16000)
    whole, command = Path(name).read_bytes(), [echo("float[t]"), "--input", name]
    for content in (whole[: len(whole) // 2], whole[:30], b"", b"not sound" * 20):
        Path(name).write_bytes(content)
        cli(*command).refused(name)


@pytest.mark.parametrize("endian", ["LITTLE", "BIG"])
def test_only_a_wav_file_that_lacks_promised_sound_is_cut_short(given, cli, echo, endian):
    soundfile.write("a.wav", MONO, 16000, "FLOAT", endian)  # Floats have further chunks before the sound.
    whole = Path("a.wav").read_bytes()
    Path("a.wav").write_bytes(whole[:-100])
    cli(echo("float[t]"), "--input", "a.wav").refused("it has 1,500 of 1,600 bytes of sound")
    Path("a.wav").write_bytes(whole[:-1604] + b"\xff" * 4 + whole[-1600:])  # As written to a pipe.
    assert_array_equal(given("float[t]", "a.wav"), MONO)


@pytest.mark.parametrize(
    ("declared", "config", "flags", "words"),
    [
        ("float[b,80,3000]", None, [], "put a preprocessor_config.json"),
        ("int64[b,t]", None, [], "is not the waveform"),
        ("float[b,t]", "Wav2Vec2FeatureExtractor", ["--sample_rate", 8000], "says 16,000"),
        ("int16[b,t]", "Wav2Vec2FeatureExtractor", [], "cannot hold what"),
        ("float[b,1024,128]", "ASTFeatureExtractor", [], "lar makes only Whisper's"),
        ("float[b,1,t]", "DacFeatureExtractor", [], "whose padding lar cannot follow"),
        ("float[b,t]", None, ["--mean", 0.5], "--mean does nothing without an image"),
    ],
)
def test_refusals(cli, echo, declared, config, flags, words):
    if config:
        configure(config, sampling_rate=16000, **{"num_mel_bins": 128} if "AST" in config else {})
    cli(echo(declared), "--input", write(), *flags).refused(words)


def test_a_resume_needs_the_same_rate(cli, echo):
    write(path="clips/0.wav")
    write(path="clips/1.wav")
    command = [echo("float[b,t]"), "--feed", "clips", "--output_folder", "o", "--ckpt", "o"]
    assert cli(*command, "--sample_rate", 8000, "--iter", 1).code == 0
    cli(*command).refused("the feed for x")
    assert cli(*command, "--sample_rate", 8000).code == 0
