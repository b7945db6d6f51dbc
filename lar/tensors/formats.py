"""The endings by which lar knows a file's format."""

from pathlib import Path

FIRST_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
"""The only pictures that a folder has, for a job whose inputs are of version 1."""
IMAGE_SUFFIXES = (*FIRST_IMAGE_SUFFIXES, ".jfif", ".jpe", ".avif", ".jp2", ".pbm", ".pnm")
"""The usual endings of pictures. `is_image` knows any other by its content."""
AUDIO_SUFFIXES = (".wav", ".flac")
TABLE_SUFFIXES = (".csv", ".tsv")
RAW_SUFFIXES = (".bin", ".raw")
ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")

SAMPLE_SUFFIXES = (
    (".npy", ".npz", ".json", ".pb", *RAW_SUFFIXES, *IMAGE_SUFFIXES),
    (".safetensors", *AUDIO_SUFFIXES),
    TABLE_SUFFIXES,
)
"""A folder's samples are its files of the first group that it has, so labels.csv may lie beside photos."""
SUFFIXES = tuple(suffix for group in SAMPLE_SUFFIXES for suffix in group)

FORMATS = (
    "lar reads .npy, .npz, .safetensors, .pb, .json, .bin, .csv, .tsv, .wav, .flac, images, "
    "test_data_set folders and literals like [1,2]."
)
SAVE_AS_NPZ = 'Save a dict of arrays as .npz, with np.savez("inputs.npz", **arrays).'
ADVICE = {
    **dict.fromkeys((".pkl", ".pickle", ".joblib", ".pt", ".pth"), f"lar unpickles nothing. {SAVE_AS_NPZ}"),
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".parquet"), "Save the table as CSV in UTF-8."),
    **dict.fromkeys((".mp3", ".ogg", ".m4a", ".opus"), "Save the recording as WAV or FLAC."),
    ".txt": "--text takes lines of text. For a table of numbers, let the file's name end in .csv.",
}
"""What to do with a file of a kind that lar does not read."""


def is_image(path: Path) -> bool:
    """Whether a file ends as pictures do, or has an ending unknown to lar and is one that Pillow reads."""
    if (suffix := path.suffix.lower()) in SUFFIXES:
        return suffix in IMAGE_SUFFIXES
    from lar.tensors.images import is_picture

    return is_picture(path)
